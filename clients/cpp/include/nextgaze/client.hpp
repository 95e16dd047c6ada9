// A nextgaze client for render loops. Fields have the names and meanings of the wire protocol's.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace nextgaze {

struct Angles { double theta = 0, phi = 0; };
struct Vector { double x = 0, y = 0, z = 0; };
struct Quaternion { double x = 0, y = 0, z = 0, w = 1; };

enum class Axes { unity, openxr, unreal };
enum class GazeSpace { head, world };
enum class TimeUnit { s, ms, us, ns };
enum class FrameFormat { encoded, rgb8, rgba8, bgr8, bgra8, gray8 };
enum class Status { ok, warming_up, gaze_lost, hold_last };

/// One eye's frustum in degrees, signed as in XrFovf, and its pose in the head's frame.
struct View {
    double left = 0, right = 0, up = 0, down = 0;
    Quaternion rotation{};
    Vector position{};
};

struct Config {
    double horizon_ms = 11.1;
    double tracker_delay_ms = 0;
    double coverage = 0.95;
    Axes axes = Axes::unity;
    GazeSpace gaze_space = GazeSpace::head;
    TimeUnit time_unit = TimeUnit::s;
    struct Frame {
        FrameFormat format = FrameFormat::encoded;
        int width = 128, height = 71;
        bool flip_y = false;
        double fov_deg = 104;
    } frame;
    std::vector<View> views;
    double focus_m = 1;
    double fovea_deg = 5;
    std::string api_key;
    /// How long the server may be silent before the client connects again.
    double timeout_s = 5;
    /// Tells this headset from others on the dashboard. UTF-8.
    std::string label;
    /// In place of `coverage`, which must then keep its default.
    std::optional<double> visible_coverage;
    std::optional<double> max_radius_deg;
};

struct Sample {
    /// When the tracker took the sample. Zero or NaN: unknown, so now.
    double t = 0;
    /// Left empty when the tracker has none.
    std::variant<std::monostate, Angles, Vector, Quaternion> gaze{};
    std::optional<Quaternion> head{};
    std::optional<double> head_t{}, frame_t{}, horizon_ms{}, target_t{};
};

/// The region of one view to draw sharply, in normalised device coordinates.
struct Fovea { double x = 0, y = 0, radius_x = 0, radius_y = 0; };

/// Where to draw sharply now. Angles are degrees in the head's frame.
struct Estimate {
    Status status = Status::gaze_lost;
    double theta = 0, phi = 0;
    Vector direction;
    double radius_deg = 0;
    std::vector<Fovea> foveae;
    /// How far the reply in use trails the newest sample. Empty if no reply is in use.
    std::optional<double> age_ms;
    /// How far ahead that reply really predicted. Empty if no reply is in use.
    std::optional<double> horizon_ms;
    bool connected = false;
    /// The open session's id, as the dashboard shows it.
    std::string session;
    /// Why there is no connection, or why the server refused the last message.
    std::string error;
};

/// One headset's session. It connects in the background, and again whenever it has to.
/// Any thread may call it. Failures show in Estimate::error, since engines turn exceptions off.
class Client {
public:
    explicit Client(const std::string& url = "http://127.0.0.1:8000", const Config& config = {});
    ~Client();
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;

    /// Queues a copy of a sample and of its frame.
    void submit(const Sample& sample, const void* frame = nullptr, std::size_t frame_bytes = 0);
    /// The best estimate, after waiting at most `wait_ms` for the newest sample's reply.
    Estimate latest(double wait_ms = 0);
    /// Ends the session without waiting for replies. The destructor does the same.
    void close();

private:
    class Link;
    std::unique_ptr<Link> link_;
};

}  // namespace nextgaze
