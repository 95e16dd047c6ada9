// Reads XR_EXT_eye_gaze_interaction into samples. The API layer, the OpenXR example and the Unreal
// plugin share it, and the Unity package holds a port.
#pragma once

#include <openxr/openxr.h>

#include "nextgaze/client.hpp"

namespace nextgaze::openxr {

/// From measuring the eye to lighting the frame, where the runtime doesn't say: a typical headset's.
constexpr double default_horizon_ms = 40;

/// Sets the axes and the unit of time that a GazeReader's samples have.
inline Config adapt(Config config) {
    config.axes = Axes::openxr;
    config.gaze_space = GazeSpace::head;
    config.time_unit = TimeUnit::ns;
    return config;
}

inline Quaternion rotation(const XrPosef& pose) {
    return {pose.orientation.x, pose.orientation.y, pose.orientation.z, pose.orientation.w};
}

struct Spaces {
    /// The action space of the eye gaze pose.
    XrSpace gaze = XR_NULL_HANDLE;
    /// A VIEW reference space.
    XrSpace head = XR_NULL_HANDLE;
    /// A reference space that stays put, such as LOCAL.
    XrSpace world = XR_NULL_HANDLE;
};

struct Reading {
    Sample sample;
    /// The gaze in the head's frame as the runtime gives it for the display time.
    Quaternion unpredicted;
    /// Whether the runtime said when the eye was measured.
    bool is_dated = false;
};

/// A runtime may date gaze with 0, or with the very time that it was asked for. Only a time before
/// the display time says when the eye was measured. Any other gaze is taken to be `horizon_ms` old.
class GazeReader {
public:
    /// Call it once a frame, after xrSyncActions.
    Reading read(PFN_xrLocateSpace locate_space, const Spaces& spaces, XrTime display_time,
                 double horizon_ms = default_horizon_ms) {
        const auto locate = [&](XrSpace space, XrSpace base, XrTime time, void* next = nullptr) {
            XrSpaceLocation location{XR_TYPE_SPACE_LOCATION, next, 0, {}};
            if (XR_FAILED(locate_space(space, base, time, &location))) location.locationFlags = 0;
            return location;
        };
        XrEyeGazeSampleTimeEXT measured{XR_TYPE_EYE_GAZE_SAMPLE_TIME_EXT, nullptr, 0};
        XrSpaceLocation gaze = locate(spaces.gaze, spaces.head, display_time, &measured);
        Reading reading;
        reading.unpredicted = rotation(gaze.pose);
        reading.is_dated = is_tracked(gaze) && measured.time > 0 && measured.time < display_time &&
                           display_time - measured.time <= max_age;
        // A blink keeps the age of the gaze before it, so that the samples stay in order.
        if (is_tracked(gaze) || age_ == 0)
            age_ = reading.is_dated ? display_time - measured.time
                                    : static_cast<XrDuration>(horizon_ms * 1e6);
        const XrTime time = display_time - age_;
        // Against the head of the display time, dated gaze would include the head's turn since.
        if (reading.is_dated) gaze = locate(spaces.gaze, spaces.head, time);
        const XrSpaceLocation head = locate(spaces.head, spaces.world, time);

        reading.sample.t = static_cast<double>(time);
        reading.sample.target_t = static_cast<double>(display_time);
        if (is_tracked(gaze)) reading.sample.gaze = rotation(gaze.pose);
        if (head.locationFlags & XR_SPACE_LOCATION_ORIENTATION_VALID_BIT)
            reading.sample.head = rotation(head.pose);
        return reading;
    }

private:
    /// An older time is on some other clock, or a hung tracker's.
    static constexpr XrDuration max_age = 500'000'000;

    static bool is_tracked(const XrSpaceLocation& location) {
        return (location.locationFlags & XR_SPACE_LOCATION_ORIENTATION_TRACKED_BIT) != 0;
    }

    XrDuration age_ = 0;
};

}  // namespace nextgaze::openxr
