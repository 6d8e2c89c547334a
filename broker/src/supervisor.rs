//! Notices the end of any thread or task that a node cannot do without.

use std::sync::{Arc, OnceLock};
use std::{io, thread};

/// Work that is started through it must last as long as the node. Cheap to clone.
#[derive(Clone, Default)]
pub struct Supervisor {
    first_ended: Arc<OnceLock<&'static str>>,
}

/// Reports on being dropped, so a return, a panic and a cancellation all count.
struct Guard {
    supervisor: Supervisor,
    name: &'static str,
}

impl Supervisor {
    pub fn spawn_thread(
        &self,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let guard = self.guard(name);
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let _guard = guard;
            work();
        });
        thread.map(drop)
    }

    /// Wraps `task`, for the caller to spawn.
    pub fn task<F: Future>(
        &self,
        name: &'static str,
        task: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let guard = self.guard(name);
        async move {
            let _guard = guard;
            task.await
        }
    }

    /// The name of the first thread or task that has ended.
    pub fn ended(&self) -> Option<&'static str> {
        self.first_ended.get().copied()
    }

    fn guard(&self, name: &'static str) -> Guard {
        let supervisor = self.clone();
        Guard { supervisor, name }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.supervisor.first_ended.get_or_init(|| self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_counts_as_ended_however_it_ends() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        for ending in ["return", "panic", "cancellation"] {
            let supervisor = Supervisor::default();
            let task = runtime.spawn(supervisor.task(ending, async move {
                assert_ne!(ending, "panic");
            }));
            assert_eq!(supervisor.ended(), None);
            if ending == "cancellation" {
                task.abort();
            }
            assert_eq!(runtime.block_on(task).is_ok(), ending == "return");
            assert_eq!(supervisor.ended(), Some(ending));
        }
    }
}
