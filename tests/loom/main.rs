//! The interleavings of the library's lock-free code, up to a few preemptions, under loom's model of
//! memory.

mod atomics;
mod leases;
mod rings;

fn model(preemptions: usize, test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(test);
}
