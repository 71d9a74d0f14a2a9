// The strsim crate, which is put in front of this, on threads and with hash maps.
use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};

static FLUSHED: AtomicUsize = AtomicUsize::new(0);

struct Distances(Vec<usize>);

impl Drop for Distances {
    fn drop(&mut self) {
        FLUSHED.fetch_add(self.0.iter().sum(), Ordering::SeqCst);
    }
}

thread_local!(static DISTANCES: RefCell<Distances> = RefCell::new(Distances(Vec::new())));

#[no_mangle]
pub extern "C" fn run(workload: i64, scale: i64) -> i64 {
    let before = FLUSHED.load(Ordering::SeqCst);
    let measure = [strsim::damerau_levenshtein, strsim::osa_distance][workload as usize];
    let compare = move |thread: i64| {
        for i in 0..20 * scale {
            let distance = measure(&format!("größe {}", i * 7919), &format!("{} grösse", i * thread));
            DISTANCES.with(|each| each.borrow_mut().0.push(distance));
        }
    };
    let threads: Vec<_> = (1..4).map(|n| std::thread::spawn(move || compare(n))).collect();
    threads.into_iter().for_each(|each| each.join().unwrap());
    let caught = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err();
    (FLUSHED.load(Ordering::SeqCst) - before) as i64 + caught as i64
}
