//! The `nextid` program. Its code is in `server`; this file only adds the allocator, which a library
//! must leave to its host.

/// A tag's small, lasting parts are made among the large, brief ones of its first request. The C
/// library's allocator mixes the two, and then can't reuse the gaps.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    nextid::__run_program()
}
