#include "predictor.hpp"

#include <algorithm>

namespace nextgaze::openxr {
namespace {

constexpr int patience_frames = 200;  // longer than a blink or a hiccup, which get no line in the log
constexpr double rounding_ms = 0.01;

}  // namespace

Predictor::Predictor(const Settings& settings, PFN_xrLocateSpace locate, OwnedSpace head,
                     OwnedSpace world)
    : settings_(settings), locate_(locate), head_(std::move(head)), world_(std::move(world)),
      client_(settings.url, settings.config) {}

void Predictor::begin_frame(XrTime display_time) {
    display_time_ = display_time;
    is_new_frame_ = true;
}

std::optional<Correction> Predictor::correct(XrSpace gaze, const Quaternion& offset, XrTime time) {
    const std::lock_guard lock(mutex_);
    if (is_new_frame_.exchange(false)) {
        const XrTime display_time = display_time_;
        submit(gaze, offset, display_time > 0 ? display_time : time);
        const Estimate estimate = client_.latest(settings_.wait_ms);
        take(estimate);
        report(estimate);
    } else if (!is_answered_) {
        take(client_.latest());
    }
    if (!direction_) return {};

    // A game may ask for other times than the display's. Up to the sample's, the runtime knows best.
    const double sample_t = reading_.sample.t, target_t = *reading_.sample.target_t;
    const double share = (static_cast<double>(time) - sample_t) / (target_t - sample_t);
    if (!(share > 0)) return {};
    return Correction{turn_towards(*direction_, std::min(share, 1.0)),
                      share > 1 ? static_cast<XrTime>(target_t) : time};
}

void Predictor::submit(XrSpace gaze, const Quaternion& offset, XrTime display_time) {
    const double last_t = reading_.sample.t;
    const Spaces spaces{gaze, head_.get(), world_.get()};
    reading_ = reader_.read(locate_, spaces, display_time, settings_.horizon_ms);
    reading_.unpredicted = reading_.unpredicted * inverse(offset);
    if (auto* eye = std::get_if<Quaternion>(&reading_.sample.gaze)) *eye = *eye * inverse(offset);
    if (reading_.sample.t > last_t) gap_ms_ = (reading_.sample.t - last_t) / 1e6;
    client_.submit(reading_.sample);
}

// The last frame's reply still beats the runtime's gaze. A server slower than that is left out.
void Predictor::take(const Estimate& estimate) {
    const bool has_gaze = std::holds_alternative<Quaternion>(reading_.sample.gaze);
    direction_.reset();
    if (has_gaze && estimate.status == Status::ok && *estimate.age_ms <= gap_ms_ + rounding_ms)
        direction_ = inverse(reading_.unpredicted) * estimate.direction;
    is_answered_ = !estimate.connected || estimate.age_ms == 0;
}

void Predictor::report(const Estimate& estimate) {
    State state = logged_;
    unpredicted_frames_ = direction_ ? 0 : std::min(unpredicted_frames_ + 1, patience_frames);
    if (direction_) {
        state = State::predicting;
    } else if (!estimate.error.empty()) {
        state = State::failed;
    } else if (unpredicted_frames_ == patience_frames) {
        state = estimate.status == Status::gaze_lost ? State::no_gaze : State::late;
    }
    const std::string code = estimate.error.substr(0, estimate.error.find(':'));
    if (state == logged_ && (state != State::failed || code.empty() || code == logged_code_)) return;
    logged_ = state;
    logged_code_ = code;
    unpredicted_frames_ = 0;

    const std::string unchanged = "gaze is unchanged: ";
    if (state == State::predicting) {
        log_line("predicting gaze " + std::to_string(std::lround(*estimate.horizon_ms)) +
                 " ms ahead (" +
                 (reading_.is_dated ? "the runtime dates its samples" : "NEXTGAZE_HORIZON_MS") +
                 ") as session " + estimate.session + " of " + settings_.url);
    } else if (state == State::failed) {
        log_line(unchanged + estimate.error);
    } else if (state == State::no_gaze) {
        log_line(unchanged + "the runtime tracks no eye");
    } else {
        log_line(unchanged + "no prediction from " + settings_.url + " comes within a frame");
    }
}

}  // namespace nextgaze::openxr
