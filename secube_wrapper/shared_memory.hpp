// The carrier to a device process, as firmware/ports/soft/shared_link.h lays it out. Both throw on failure.
#pragma once

#include <memory>

#include "carrier.hpp"

namespace secube {

std::unique_ptr<Carrier> spawn_device(const char *program, int timeout_ms);
std::unique_ptr<Carrier> attach_device(const char *path, int timeout_ms);

} // namespace secube
