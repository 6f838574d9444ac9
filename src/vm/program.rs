//! A module, decoded and ready to be instantiated.

use wasmi::{CompilationMode, Config, Engine, ExternType, ImportType, Module};

use super::abi::{self, Import};
use super::bounds::{self, Refusal};
use super::instrument::{Arity, Instrumented, instrument};
use super::meter::Meter;
use super::trap::{Halt, Trap};
use crate::error::StorageError;

pub struct Program {
    /// It has an engine to itself, because an engine frees no code until it is dropped.
    pub module: Module,
    pub imports: Vec<Import>,
    pub code_bytes: u64,
    pub translation_cost: u64,
    pub pages: u64,
    pub table_elements: u64,
    /// An upper estimate of the memory that this holds.
    pub decoded_bytes: usize,
}

impl Program {
    /// The caller has paid for the bytes of `code`. The rest is charged here, before it is done.
    pub fn decode(code: &[u8], compute: &mut Meter) -> Result<Self, Halt> {
        let instrumented = instrument(code, Arity::PROGRAM)?;
        compute.charge(instrumented.translation_cost)?;
        let module = Module::new(&engine(), &instrumented.module).map_err(untranslatable)?;
        let imports = module.imports().map(resolve).collect::<Result<_, _>>()?;
        check_entry_points(&module)?;
        Ok(Self {
            module,
            imports,
            code_bytes: code.len() as u64,
            translation_cost: instrumented.translation_cost,
            pages: instrumented.pages,
            table_elements: instrumented.table_elements,
            decoded_bytes: decoded_bytes(&instrumented),
        })
    }
}

/// wasmi does not say what it holds. These figures cover every shape that `benches/costs` weighs,
/// with the buffers that an engine keeps from translating.
fn decoded_bytes(instrumented: &Instrumented) -> usize {
    const BASE: usize = 16 << 10;
    const FOR_A_BYTE: usize = 32;
    const FOR_A_DATA_BYTE: usize = 2;
    const FOR_A_LOCAL: usize = 16;
    let Instrumented { module, data_bytes, most_locals, .. } = instrumented;
    BASE + FOR_A_BYTE * (module.len() - data_bytes)
        + FOR_A_DATA_BYTE * data_bytes
        + FOR_A_LOCAL * *most_locals as usize
}

/// An interpreter for instrumented modules, with nothing that matters left to a default.
pub fn engine() -> Engine {
    // Several times what our own rule allows, so that ours always triggers first.
    let frames = 2 * bounds::STACK_HEIGHT / bounds::FRAME_HEIGHT;
    let stack_bytes = 4 * bounds::STACK_HEIGHT * 8;

    // SIMD and 64-bit memories have no flag here: they are not compiled in.
    let mut config = Config::default();
    config
        .floats(true)
        .wasm_mutable_global(true)
        .wasm_sign_extension(true)
        .wasm_saturating_float_to_int(true)
        .wasm_multi_value(true)
        .wasm_bulk_memory(true)
        .wasm_reference_types(true)
        .wasm_multi_memory(false)
        .wasm_tail_call(false)
        .wasm_extended_const(false)
        .wasm_custom_page_sizes(false)
        .wasm_wide_arithmetic(false)
        .consume_fuel(false)
        .allow_start_fn(false)
        .ignore_custom_sections(true)
        .compilation_mode(CompilationMode::Eager)
        .set_max_recursion_depth(frames as usize)
        .set_max_stack_height(stack_bytes as usize)
        // A kept stack would be memory that the cache does not count.
        .set_max_cached_stacks(0);
    Engine::new(&config)
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Trap(Trap::ModuleRefused, Some(refusal.0))
    }
}

/// Our limits leave wasmi nothing to refuse. Should it all the same, every node refuses alike,
/// where a node failure would let one transaction stop the network.
fn untranslatable(error: wasmi::Error) -> Halt {
    let cause = error.to_string();
    // wasmi does not export the type that tells this case apart.
    if cause.contains("out of system memory") {
        return StorageError::OutOfMemory.into();
    }
    Refusal(format!("the interpreter failed: {cause}")).into()
}

fn resolve(import: ImportType) -> Result<Import, Refusal> {
    let (module, name) = (import.module(), import.name());
    let Some(function) = Import::named(module, name) else {
        return Err(Refusal(format!("it imports {module:.64}.{name:.64}, which the node lacks")));
    };
    let (params, results) = function.signature();
    match import.ty() {
        ExternType::Func(ty) if ty.params() == params && ty.results() == results => Ok(function),
        _ => Err(Refusal(format!("{module}.{name} must be a function {params:?} -> {results:?}"))),
    }
}

fn check_entry_points(module: &Module) -> Result<(), Refusal> {
    for name in [abi::CALL, abi::INIT] {
        match module.get_export(name) {
            Some(ExternType::Func(ty)) if ty.params().is_empty() && ty.results().is_empty() => {}
            None if name == abi::INIT => {}
            _ => {
                let wanted = "a function without parameters or results";
                return Err(Refusal(format!("it must export `{name}` as {wanted}")));
            }
        }
    }
    Ok(())
}
