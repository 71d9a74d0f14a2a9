// A HashMap takes its keys from a thread-local of the standard library.
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Guard(u64);

impl Drop for Guard {
    fn drop(&mut self) {
        DROPPED.fetch_add(self.0, SeqCst);
    }
}

thread_local!(static GUARD: Guard = Guard(7));

#[no_mangle]
pub extern "C" fn distinct_squares(modulus: u64) -> u64 {
    let squares: HashMap<u64, u64> = (0..modulus).map(|n| (n * n % modulus, n)).collect();
    squares.len() as u64
}

#[no_mangle]
pub extern "C" fn touch() -> u64 {
    GUARD.with(|guard| guard.0)
}

#[no_mangle]
pub extern "C" fn dropped() -> u64 {
    DROPPED.load(SeqCst)
}
