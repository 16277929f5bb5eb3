//! The Recovery service: redrives expired leases and lost wakes.
