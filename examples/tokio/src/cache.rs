//! The daemon's own SRS and PCE, behind an async mutex as in cuzk. The controller says when to load and to free.

use crate::Result;
use headroom::{File, Loader};
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::{Mutex, MutexGuard};

type Copies = HashMap<u64, Arc<Vec<u8>>>;

#[derive(Clone, Default)]
pub struct Cache(Arc<Mutex<Copies>>);

impl Cache {
    pub async fn lock(&self) -> MutexGuard<'_, Copies> {
        self.0.lock().await
    }

    /// Drop the result before the grant that pins it, or an eviction would free nothing.
    pub async fn get(&self, id: Option<u64>) -> Option<Arc<Vec<u8>>> {
        self.lock().await.get(&id?).cloned()
    }
}

impl Loader for Cache {
    fn load(&self, file: &File) -> Result<()> {
        let bytes = Arc::new(std::fs::read(&file.path)?);
        self.0.blocking_lock().insert(file.id, bytes); // allowed, since this is never a thread of tokio's
        Ok(())
    }

    fn evict(&self, file: &File) -> bool {
        self.0.try_lock().map(|mut copies| copies.remove(&file.id)).is_ok()
    }
}
