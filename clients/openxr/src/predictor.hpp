// One OpenXR session's prediction: a sample for each frame, and the turn that it adds to the gaze.
#pragma once

#include <atomic>
#include <mutex>

#include "pose.hpp"
#include "settings.hpp"

namespace nextgaze::openxr {

/// A session's end would free it too, but the validation layer then refuses a handle that is reused.
using OwnedSpace = std::unique_ptr<XrSpace_T, PFN_xrDestroySpace>;

struct Correction {
    /// From the runtime's gaze to the predicted one, in the gaze's own frame. Being so, it is the
    /// same in every base space, and carries over to a newer sample of the runtime's.
    Quaternion turn;
    /// The time that the turned gaze is for.
    XrTime time = 0;
};

/// Any thread may call it.
class Predictor {
public:
    Predictor(const Settings& settings, PFN_xrLocateSpace locate, OwnedSpace head, OwnedSpace world);

    /// A headless session's `display_time` may be 0. It never waits.
    void begin_frame(XrTime display_time);
    /// For the gaze at `time`, or nothing if the runtime's is to stand. The first call in a frame
    /// reads `gaze`, which is offset by `offset`, submits the sample, and waits for the reply.
    std::optional<Correction> correct(XrSpace gaze, const Quaternion& offset, XrTime time);

private:
    enum class State { starting, predicting, no_gaze, late, failed };

    void submit(XrSpace gaze, const Quaternion& offset, XrTime display_time);
    void take(const Estimate& estimate);
    void report(const Estimate& estimate);

    const Settings settings_;
    const PFN_xrLocateSpace locate_;
    const OwnedSpace head_, world_;
    std::atomic<bool> is_new_frame_ = false;
    std::atomic<XrTime> display_time_ = 0;

    std::mutex mutex_;  // guards everything below
    GazeReader reader_;
    Client client_;
    Reading reading_;
    double gap_ms_ = 0;
    /// The predicted direction, in the frame of the runtime's gaze.
    std::optional<Vector> direction_;
    bool is_answered_ = true;
    State logged_ = State::starting;
    std::string logged_code_;
    int unpredicted_frames_ = 0;
};

}  // namespace nextgaze::openxr
