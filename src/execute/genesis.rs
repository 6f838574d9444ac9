//! The genesis block and its state, and the two kinds of network that `ting init` makes.

use std::ops::Range;

use super::effects::Effects;
use super::proved::Proved;
use super::verdict::context;
use crate::config::DEV_NETWORK;
use crate::error::Result;
use crate::programs::{coin, kv};
use crate::protocol::{
    Action, Block, ChainId, ContractId, Genesis, GenesisError, GenesisProgram, Hash, Hex, Limits,
    PROTOCOL, RecordKey, Target, Transaction,
};
use crate::tree::{Position, Row, Rows};
use crate::vm::{Applied, Run, Slice, State, Vm, Written, status_name};

/// A genesis that passed [`Genesis::check`], with its ChainId.
#[derive(Debug)]
pub struct Network {
    pub genesis: Genesis,
    pub chain_id: ChainId,
    program_ids: Vec<ContractId>,
}

impl Network {
    pub fn new(genesis: Genesis) -> Result<Self, GenesisError> {
        genesis.check()?;
        let program_ids = genesis.programs.iter().map(GenesisProgram::id).collect();
        Ok(Self { chain_id: genesis.chain_id(), program_ids, genesis })
    }

    /// The genesis program `coin`, if the network has it.
    pub fn coin(&self) -> Option<ContractId> {
        self.program("coin")
    }

    /// The genesis program with this name.
    pub fn program(&self, name: &str) -> Option<ContractId> {
        let mut programs = self.genesis.programs.iter().zip(&self.program_ids);
        programs.find(|(program, _)| program.name == name).map(|(_, id)| *id)
    }

    /// A program as a person names it: by its genesis name or its id.
    pub fn resolve(&self, program: &str) -> Result<ContractId, String> {
        self.program(program).or(program.parse().ok()).ok_or_else(|| {
            let names: Vec<_> = self.genesis.programs.iter().map(|program| &program.name).collect();
            format!("{program:?} is neither a program id of 64 hex digits nor one of the genesis programs {names:?}")
        })
    }

    /// Deploys the genesis programs into an empty state.
    pub fn genesis_block(&self, vm: &Vm) -> Result<Result<(Block, Effects), GenesisError>> {
        let state = Proved::new(&Empty, Hash::ZERO);
        let header = self.genesis.block(Hash::ZERO).header;
        let mut run = Run::new(vm, &state, context(&header, &[], Limits::DEV));
        for program in &self.genesis.programs {
            let (code, init) = (program.code.0.clone(), program.init.0.clone());
            let deploy = Transaction {
                compute_limit: Limits::DEV.compute,
                state_limit: Limits::DEV.state,
                action: Action::Deploy { code, salt: program.salt(), init },
            };
            let cause = match run.apply(&deploy)? {
                Applied::Done(outcome) if outcome.receipt.status == 0 => continue,
                Applied::Done(outcome) => {
                    outcome.trap.unwrap_or_else(|| status_name(outcome.receipt.status).into())
                }
                Applied::BlockFull(capacity) => {
                    format!("the programs together pass the {capacity} limit")
                }
            };
            return Ok(Err(GenesisError::Deploy { name: program.name.clone(), cause }));
        }
        let values = run.finish();
        let (root, mut effects) = (state.root_after(&values)?, Effects::default());
        let written = |(key, value)| Written { key, value, unmeasured_by: None };
        effects.push(values.into_iter().map(written), root, &[]);
        Ok(Ok((self.genesis.block(root), effects)))
    }
}

/// The state before genesis.
struct Empty;

impl State for Empty {
    fn length(&self, _: &RecordKey) -> Result<Option<u64>> {
        Ok(None)
    }

    fn read(&self, _: &RecordKey, _: Range<u64>) -> Result<Option<Slice>> {
        Ok(None)
    }
}

impl Rows for Empty {
    fn row(&self, _: &Position) -> Result<Option<Row>> {
        Ok(None)
    }
}

fn program(name: &str, code: &[u8]) -> GenesisProgram {
    GenesisProgram { name: name.into(), code: Hex(code.into()), init: Hex::default() }
}

/// The development network, the same on every machine.
pub fn dev_genesis() -> Genesis {
    Genesis {
        protocol: PROTOCOL,
        name: DEV_NETWORK.into(),
        time_ms: 1_767_225_600_000,
        target: Target([0xff; 32]),
        block_interval_ms: 60_000,
        half_life_ms: 0,
        epoch_blocks: 20_160,
        fork_margin_percent: 50,
        limits: Limits::DEV,
        programs: vec![program("kv", kv::CODE), program("coin", coin::CODE)],
    }
}

/// A new production network that begins at `time_ms`.
pub fn production_genesis(name: String, time_ms: u64) -> Genesis {
    let mut target = Target([0xff; 32]);
    target.0[..3].copy_from_slice(&[0, 0, 0x0f]);
    Genesis {
        name,
        time_ms,
        target,
        half_life_ms: 3_600_000,
        limits: Limits::PRODUCTION,
        programs: vec![program("coin", coin::CODE)],
        ..dev_genesis()
    }
}
