//! The Admission service: records what users say and serves reads.
