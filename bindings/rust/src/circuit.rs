use crate::error::{c_path, c_text, check, Result};
use crate::{sys, Priority};
use std::path::{Path, PathBuf};

/// One kind of proof, for [`Controller::add_circuit`](crate::Controller::add_circuit).
/// Its methods are the keys of the config's `[circuits.ID]`. Sizes are in bytes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Circuit {
    srs_file: PathBuf,
    pce_file: PathBuf,
    working_set: u64,
    early_release: u64,
    srs_memory: u64,
    pce_memory: u64,
    gpu_memory: u64,
    partitions: u32,
    priority: Option<Priority>,
    keep_loaded: bool,
}

impl Circuit {
    /// A circuit of one partition, at normal priority, with no files. Its working set is measured.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets its proving key. A relative path starts at the config's `param_cache`.
    pub fn srs_file(self, path: impl AsRef<Path>) -> Self {
        Self { srs_file: path.as_ref().into(), ..self }
    }

    /// Sets its pre-compiled constraints, likewise.
    pub fn pce_file(self, path: impl AsRef<Path>) -> Self {
        Self { pce_file: path.as_ref().into(), ..self }
    }

    /// Sets what one partition takes, in place of having it measured.
    pub fn working_set(self, working_set: u64) -> Self {
        Self { working_set, ..self }
    }

    /// Sets the part of that which [`Grant::prove_started`](crate::Grant::prove_started) frees.
    pub fn early_release(self, early_release: u64) -> Self {
        Self { early_release, ..self }
    }

    /// Sets what the SRS takes once loaded, where that is not its file's size.
    pub fn srs_memory(self, srs_memory: u64) -> Self {
        Self { srs_memory, ..self }
    }

    /// Sets the same for the PCE.
    pub fn pce_memory(self, pce_memory: u64) -> Self {
        Self { pce_memory, ..self }
    }

    /// Sets what a turn needs of its GPU.
    pub fn gpu_memory(self, gpu_memory: u64) -> Self {
        Self { gpu_memory, ..self }
    }

    /// Sets how many partitions its jobs have, unless they say otherwise.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// Sets the priority of its jobs, unless they say otherwise.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Keeps its SRS from eviction once it is loaded. Other work must then fit beside it.
    pub fn keep_loaded(self, keep_loaded: bool) -> Self {
        Self { keep_loaded, ..self }
    }

    pub(crate) fn add(&self, controller: u64, id: &str) -> Result<()> {
        let id = c_text("the circuit", id)?;
        let srs_file = c_path("the SRS's path", &self.srs_file)?;
        let pce_file = c_path("the PCE's path", &self.pce_file)?;
        let spec = sys::Circuit {
            srs_file: srs_file.as_ptr(),
            pce_file: pce_file.as_ptr(),
            working_set: self.working_set,
            early_release: self.early_release,
            srs_memory: self.srs_memory,
            pce_memory: self.pce_memory,
            gpu_memory: self.gpu_memory,
            partitions: self.partitions,
            priority: self.priority.map_or(0, |p| p as i32),
            keep_loaded: self.keep_loaded,
        };
        // SAFETY: the text outlives the call.
        check(unsafe { sys::headroom_add_circuit(controller, id.as_ptr(), &spec) })
    }
}
