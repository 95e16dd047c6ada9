// The network thread, on Boost.Beast.
#include "nextgaze/client.hpp"

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>
#ifdef NEXTGAZE_TLS
#include <boost/asio/ssl.hpp>
#include <boost/beast/websocket/ssl.hpp>
#endif
#include <random>
#include <regex>
#include <thread>

#include "session.hpp"

namespace nextgaze {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using boost::system::error_code;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;

constexpr double first_retry_ms = 50, last_retry_ms = 1000;
constexpr double first_backoff_ms = 500, last_backoff_ms = 4000;
constexpr std::chrono::seconds backoff_memory{30};
constexpr std::chrono::milliseconds watch_period{100};
constexpr std::size_t longest_reply_bytes = 1 << 20;

struct Refusal {
    std::string error;
};

bool is_overloaded(const std::string& error) { return error.rfind("overloaded:", 0) == 0; }

// One asynchronous operation at a time. Its handler owns a share of the outcome, so that the
// operation can be abandoned.
class Operation {
public:
    struct Handler {
        std::shared_ptr<std::optional<error_code>> outcome;
        template <class... Results>
        void operator()(error_code error, const Results&...) const { *outcome = error; }
    };

    Handler start() {
        outcome_->reset();
        return {outcome_};
    }

    /// Throws the operation's error, if it had one.
    bool is_idle() const {
        if (*outcome_ && **outcome_) throw std::runtime_error((*outcome_)->message());
        return outcome_->has_value();
    }

private:
    std::shared_ptr<std::optional<error_code>> outcome_ =
        std::make_shared<std::optional<error_code>>(error_code{});
};

}  // namespace

class Client::Link {
public:
    Link(const std::string& url, const Config& config)
        : session(config), url_(url), hello_(write_config(config)),
          timeout_ms_(config.timeout_s * 1e3) {
        static const std::regex form(
            R"((?:http|ws)(s?)://((?:\[([0-9a-fA-F:.]+)\]|([^\s:/]+))(?::(\d+))?))"
            R"((/\S*?)??(?:/v1/stream)?/?)");
        std::smatch parts;
        if (!std::regex_match(url, parts, form)) {
            session.disconnect("invalid_config: url: got '" + url +
                               "', expected one such as http://127.0.0.1:8000");
            return;
        }
        secure_ = parts[1].length() > 0;
        authority_ = parts[2];
        host_ = parts[3].matched ? parts[3] : parts[4];
        port_ = parts[5].matched ? parts[5].str() : secure_ ? "443" : "80";
        path_ = parts[6].str() + "/v1/stream";
        thread_ = std::thread([this] { stay_connected(); });
    }

    void wake() { asio::post(io_, [] {}); }

    void close() {
        if (!session.close() || !thread_.joinable()) return;
        wake();
        thread_.join();
    }

    Session session;

private:
    void stay_connected() {
        double delay_ms = 0;
        do {
            bool is_full = false;
            try {
                if (secure_) converse_securely();
                else converse<Socket>(io_);
            } catch (const Refusal& refusal) {
                session.disconnect(refusal.error);
                is_full = is_overloaded(refusal.error);
            } catch (const std::exception& failure) {
                session.disconnect("no_connection: can't reach " + url_ + " (" + failure.what() +
                                   "); is `nextgaze serve` running there?");
            }
            retry_ms_ = std::clamp(2 * retry_ms_, first_retry_ms, last_retry_ms);
            delay_ms = is_full ? back_off() : retry_ms_;
        } while (!session.is_closed(delay_ms));
    }

    // Getting in doesn't reset the delay, since the server sheds its newest sessions first.
    double back_off() {
        const auto now = std::chrono::steady_clock::now();
        if (now - refused_at_ > backoff_memory) backoff_ms_ = 0;
        backoff_ms_ = std::clamp(2 * backoff_ms_, first_backoff_ms, last_backoff_ms);
        refused_at_ = now;
        return std::uniform_real_distribution(backoff_ms_ / 2, backoff_ms_)(jitter_);
    }

    void converse_securely() {
#ifdef NEXTGAZE_TLS
        asio::ssl::context tls(asio::ssl::context::tls_client);
        tls.set_default_verify_paths();
        tls.set_verify_mode(asio::ssl::verify_peer);
        tls.set_verify_callback(asio::ssl::host_name_verification(host_));
        converse<asio::ssl::stream<Socket>>(io_, tls);
#else
        throw Refusal{"invalid_config: url: https needs a client built with NEXTGAZE_TLS=ON"};
#endif
    }

    // Returns only by throwing.
    template <class Transport, class... Arguments>
    void converse(Arguments&... arguments) {
        beast::websocket::stream<Transport, false> stream(arguments...);
        auto& socket = beast::get_lowest_layer(stream);
        try {
            open(stream);
            stream_samples(stream);
        } catch (...) {
            // Pending operations refer to the stream, so they have to end before it does.
            error_code ignored;
            socket.close(ignored);
            io_.restart();
            io_.run();
            throw;
        }
    }

    template <class Stream>
    void open(Stream& stream) {
        Operation step;
        const auto started = std::chrono::steady_clock::now();
        const auto finish = [&] {
            while (!step.is_idle()) {
                const auto waited = std::chrono::steady_clock::now() - started;
                turn(std::chrono::duration<double, std::milli>(waited).count());
            }
        };
        auto& socket = beast::get_lowest_layer(stream);
        const auto addresses = asio::ip::tcp::resolver(io_).resolve(host_, port_);
        asio::async_connect(socket, addresses, step.start());
        finish();
        socket.set_option(asio::ip::tcp::no_delay(true));
#ifdef NEXTGAZE_TLS
        if constexpr (!std::is_same_v<typename Stream::next_layer_type, Socket>) {
            SSL_set_tlsext_host_name(stream.next_layer().native_handle(), host_.c_str());
            stream.next_layer().async_handshake(asio::ssl::stream_base::client, step.start());
            finish();
        }
#endif
        stream.auto_fragment(false);
        stream.write_buffer_bytes(1 << 16);  // a small frame then leaves in one system call
        stream.read_message_max(longest_reply_bytes);
        stream.async_handshake(authority_, path_, step.start());
        finish();
        stream.async_write(Parts{asio::buffer(hello_)}, step.start());
        finish();
        stream.binary(true);
        received_.clear();
        stream.async_read(received_, step.start());
        finish();
        const Reply description = take_reply();
        if (!description.error.empty()) throw Refusal{description.error};
        session.connect(description.session);
        retry_ms_ = 0;
    }

    template <class Stream>
    void stream_samples(Stream& stream) {
        Operation reading, writing;
        stream.async_read(received_, reading.start());
        for (;; turn(session.unanswered_ms())) {
            if (reading.is_idle()) {
                session.receive(take_reply());
                stream.async_read(received_, reading.start());
            }
            if (writing.is_idle() && session.take(message_)) {
                json_ = write_samples(message_.samples, message_.seq);
                stream.async_write(Parts{asio::buffer(json_), asio::buffer(message_.frame)},
                                   writing.start());
            }
        }
    }

    // Waits for one event: a completed step of an operation, or a call to `wake`.
    void turn(double unanswered_ms) {
        if (session.is_closed()) throw std::runtime_error("closed");
        if (unanswered_ms > timeout_ms_) throw std::runtime_error("no answer in time");
        if (io_.stopped()) io_.restart();
        io_.run_one_for(watch_period);
    }

    Reply take_reply() {
        Reply reply = read_reply({static_cast<const char*>(received_.data().data()),
                                  received_.size()});
        received_.clear();
        if (is_overloaded(reply.error)) throw Refusal{reply.error};
        return reply;
    }

    using Parts = std::array<asio::const_buffer, 2>;

    const std::string url_, hello_;
    const double timeout_ms_;
    std::string authority_, host_, port_, path_;
    bool secure_ = false;
    double retry_ms_ = 0, backoff_ms_ = 0;
    std::chrono::steady_clock::time_point refused_at_;
    std::minstd_rand jitter_{std::random_device{}()};
    Message message_;
    std::string json_;
    beast::flat_buffer received_;
    asio::io_context io_;
    std::thread thread_;
};

Client::Client(const std::string& url, const Config& config)
    : link_(std::make_unique<Link>(url, config)) {}

Client::~Client() { close(); }

void Client::submit(const Sample& sample, const void* frame, std::size_t frame_bytes) {
    if (link_->session.submit(sample, static_cast<const char*>(frame), frame_bytes)) link_->wake();
}

Estimate Client::latest(double wait_ms) { return link_->session.latest(wait_ms); }

void Client::close() { link_->close(); }

}  // namespace nextgaze
