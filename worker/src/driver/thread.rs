//! A dedicated thread that owns the connection of a blocking client library.
//!
//! Unlike a thread of Tokio's blocking pool, it does not delay process exit while a server is unresponsive. The
//! connection is also dropped on this thread, since closing it may block.

use std::sync::mpsc;

use tokio::sync::oneshot;

use super::error::DbError;

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

pub struct ConnectionThread<T>(mpsc::Sender<Job<T>>);

impl<T: 'static> ConnectionThread<T> {
    /// Spawns the thread and calls `connect` on it.
    pub async fn spawn(connect: impl FnOnce() -> Result<T, DbError> + Send + 'static) -> Result<Self, DbError> {
        let (job_sender, job_receiver) = mpsc::channel::<Job<T>>();
        let (result_sender, result_receiver) = oneshot::channel();
        let run_job_loop = move || match connect() {
            Ok(mut connection) => {
                let _ = result_sender.send(Ok(()));
                job_receiver.iter().for_each(|job| job(&mut connection));
            }
            Err(error) => drop(result_sender.send(Err(error))),
        };
        std::thread::Builder::new().spawn(run_job_loop).map_err(DbError::transient)?;
        result_receiver.await.map_err(to_panic_error)?.map(|()| Self(job_sender))
    }

    /// Queues `job`. Jobs run in call order, and run to completion even if the returned future is dropped.
    pub fn run_job<R: Send + 'static, F: FnOnce(&mut T) -> Result<R, DbError> + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = Result<R, DbError>> + Send + use<T, R, F> {
        let (result_sender, result_receiver) = oneshot::channel();
        let _ = self.0.send(Box::new(move |connection| drop(result_sender.send(job(connection)))));
        async { result_receiver.await.map_err(to_panic_error)? }
    }
}

fn to_panic_error(_: oneshot::error::RecvError) -> DbError {
    DbError::connection_lost("the driver thread panicked; see the worker's log for the panic message")
}
