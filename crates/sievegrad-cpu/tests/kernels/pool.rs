use std::sync::Barrier;
use std::time::Duration;

use sievegrad_cpu::Pool;

use super::*;

fn runs_each_task_once(pool: &Pool, tasks: usize) -> bool {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    pool.run(tasks, &|task| _ = runs[task].fetch_add(1, Relaxed));
    runs.iter().all(|count| count.load(Relaxed) == 1)
}

#[test]
fn each_task_runs_once_with_many_callers() {
    let pool = Pool::new(4);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!((0..3000).all(|round| runs_each_task_once(&pool, round % 23))));
        }
    });
}

#[test]
fn sleeping_helpers_wake_and_run_beside_the_caller() {
    let (pool, all_at_once) = (Pool::new(3), Barrier::new(3));
    let leaders = AtomicUsize::new(0);
    for _ in 0..2 {
        pool.run(3, &|_| _ = leaders.fetch_add(all_at_once.wait().is_leader().into(), Relaxed));
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(leaders.into_inner(), 2);
}

#[test]
fn a_task_can_use_the_pool() {
    let pool = Pool::new(2);
    pool.run(4, &|_| assert!(runs_each_task_once(&pool, 5)));
}

#[test]
fn a_panic_reaches_the_caller_and_leaves_the_pool_working() {
    let pool = Pool::new(2);
    let failing = std::panic::AssertUnwindSafe(|| pool.run(8, &|task| assert_ne!(task, 6)));
    assert!(std::panic::catch_unwind(failing).is_err());
    assert!(runs_each_task_once(&pool, 8));
}
