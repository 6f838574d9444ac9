//! What all the calls of one transaction share, and how they find and install programs.

use std::sync::Arc;

use super::bounds::{self, at_most};
use super::cache::Vm;
use super::costs;
use super::meter::Meter;
use super::overlay::Overlay;
use super::program::Program;
use super::signatures::Signatures;
use super::trap::{Halt, Trap};
use crate::error::StorageError;
use crate::protocol::{ChainId, CodeHash, ContractId, Event, Hash, Limits, RecordKey};

/// What programs can learn of their block, and the limits that it runs under.
#[derive(Debug, Clone, Copy)]
pub struct BlockContext<'a> {
    pub chain_id: ChainId,
    pub height: u64,
    pub time_ms: u64,
    pub producer_data: &'a [u8],
    pub limits: Limits,
}

pub(super) struct Machine<'a> {
    pub vm: &'a Vm,
    pub block: BlockContext<'a>,
    pub overlay: Overlay<'a>,
    pub signatures: Signatures,
    pub compute_limit: u64,
    pub state_limit: u64,
    pub compute: Meter,
    pub state: Meter,
    pub events: Vec<Event>,
    /// What one call may output, and what a transaction may emit. Only a query has such a limit.
    pub most_kept_bytes: u64,
    pub emitted_bytes: u64,
}

impl Machine<'_> {
    /// Charges for a call and finds its program. The charges are the same whether it is cached.
    pub fn load(&mut self, id: &ContractId) -> Result<Arc<Program>, Halt> {
        self.state.charge(costs::STATE_CALL)?;
        self.compute.charge(costs::INVOKE)?;
        let damaged = |what| StorageError::Damaged(format!("program {id} has a wrong {what}"));

        let manifest = self.read_whole(&RecordKey::manifest(id))?.ok_or(Trap::NoSuchProgram)?;
        let hash = CodeHash(manifest.try_into().map_err(|_| damaged("manifest"))?);
        if let Some(program) = self.vm.cached(&hash) {
            self.compute.charge(program.code_bytes * costs::MODULE_BYTE)?;
            self.compute.charge(program.translation_cost)?;
            return Ok(program);
        }

        let key = RecordKey::code(&hash);
        let length = self.overlay.length(&key)?.filter(|&length| length <= bounds::MODULE_BYTES);
        self.compute.charge(length.ok_or_else(|| damaged("code record"))? * costs::MODULE_BYTE)?;
        // Other blocks will trust the cache, so nothing enters it under a hash that it lacks.
        let code = self.read_whole(&key)?.filter(|code| CodeHash::of(code) == hash);
        self.decode(hash, &code.ok_or_else(|| damaged("code record"))?)
    }

    /// Charges for a deploy, and writes its manifest and, if it is new, its code.
    pub fn install(
        &mut self,
        code: &[u8],
        salt: &Hash,
        init: &[u8],
    ) -> Result<(ContractId, Arc<Program>), Halt> {
        self.state.charge(costs::STATE_DEPLOY)?;
        self.compute.charge(costs::INVOKE)?;
        at_most(bounds::MODULE_BYTES, code.len(), "bytes in the module")?;
        self.compute.charge(
            code.len() as u64 * (costs::MODULE_BYTE + costs::KEPT_BYTE)
                + init.len() as u64 * costs::HASHED_BYTE,
        )?;

        let hash = CodeHash::of(code);
        let id = ContractId::of(&hash, salt, init);
        let (manifest_key, code_key) = (RecordKey::manifest(&id), RecordKey::code(&hash));
        if self.overlay.length(&manifest_key)?.is_some() {
            return Err(Halt::Trap(Trap::AlreadyDeployed, Some(format!("it is program {id}"))));
        }
        let program = match self.vm.cached(&hash) {
            Some(program) => self.compute.charge(program.translation_cost).map(|()| program)?,
            None => self.decode(hash, code)?,
        };
        self.overlay.set(&manifest_key, Some(hash.0.into()))?;
        if self.overlay.length(&code_key)?.is_none() {
            self.overlay.set(&code_key, Some(code.into()))?;
        }
        Ok((id, program))
    }

    fn decode(&mut self, hash: CodeHash, code: &[u8]) -> Result<Arc<Program>, Halt> {
        Ok(self.vm.remember(hash, Program::decode(code, &mut self.compute)?))
    }

    fn read_whole(&mut self, key: &RecordKey) -> Result<Option<Vec<u8>>, Halt> {
        let mut value = Vec::new();
        let length = self.overlay.read(key, 0..u64::MAX, |bytes| value = bytes.to_vec())?;
        Ok(length.map(|_| value))
    }
}
