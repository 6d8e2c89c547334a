//! Hands a function of the library to libFuzzer.

/// Any allocation that takes the heap past `$heap_bytes` aborts. libFuzzer's own limit needs a
/// sanitizer, and memory that is never touched does not show in the resident size.
macro_rules! shim {
    ($target:path, heap_bytes = $heap_bytes:expr) => {
        #[global_allocator]
        static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, $heap_bytes);

        libfuzzer_sys::fuzz_target!(|input: &[u8]| $target(input));
    };
}
