// What the layer takes from the game's environment, and what it writes to the game's log.
#pragma once

#include <nextgaze/openxr.hpp>
#include <string>

namespace nextgaze::openxr {

struct Settings {
    std::string url = "http://127.0.0.1:8000";
    Config config;
    double horizon_ms = default_horizon_ms;
    /// A timer wakes a little late, and this leaves it the rest of a millisecond.
    double wait_ms = 0.8;
};

/// Reads the NEXTGAZE_* variables. Throws if they turn the layer off, or if one is mistaken.
Settings read_settings(const std::string& application);

void log_line(const std::string& text);

}  // namespace nextgaze::openxr
