// With --cfg hosted it uses the standard library, and without it only `core`.
#![cfg_attr(not(hosted), no_std)]

use core::sync::atomic::{AtomicU64, Ordering};

static CALLS: AtomicU64 = AtomicU64::new(0);
static WEIGHTS: [u64; 4] = [1, 10, 100, 1000];

#[no_mangle]
pub extern "C" fn weigh(n: u64) -> u64 {
    let sum: u64 = (0..n).map(|i| WEIGHTS[(i % 4) as usize]).sum();
    sum + CALLS.fetch_add(1, Ordering::Relaxed)
}

#[cfg(hosted)]
#[no_mangle]
pub extern "C" fn digits(n: u64) -> u64 {
    let words: Vec<String> = (0..n).map(|i| format!("{i}")).collect();
    words.concat().len() as u64
}
