//! Validates a module, checks its shape, and adds our counters to it.
//!
//! Everything added goes after the module's own items, so its sections are copied as they are.
//! That is why the way out to the host is a table of one element rather than an import.

use wasm_encoder::{
    ConstExpr, Encode, ExportKind, GlobalType, InstructionSink, RefType, SectionId, TableType,
    ValType,
};
use wasmparser::{
    BinaryReader, FuncValidatorAllocations, Parser, Payload, TypeRef, ValidPayload, Validator,
    WasmFeatures,
};

pub use super::body::OVERFLOWED;
use super::body::{Additions, Rewriter};
use super::bounds::{self, Refusal, at_most};
use super::costs::Measure;

/// Exported i64 global. Code subtracts from it, and calls [`REFUEL`] when it falls below zero.
pub const FUEL: &str = "ting:fuel";
/// Exported i32 global. It must be 0 when the host calls in, and may be [`OVERFLOWED`] after.
pub const HEIGHT: &str = "ting:height";
/// Exported table, whose one element the host sets to a function without parameters or results.
pub const REFUEL: &str = "ting:refuel";
/// The module's memory, if it has one.
pub const MEMORY: &str = "ting:memory";
/// The module's start function, if it has one. The host calls it once the fuel is in place.
pub const START: &str = "ting:start";
const RESERVED_PREFIX: &str = "ting:";

/// WebAssembly 2.0 without SIMD. `GC_TYPES` is the parser's name for allowing `externref`.
const FEATURES: WasmFeatures = WasmFeatures::FLOATS
    .union(WasmFeatures::MUTABLE_GLOBAL)
    .union(WasmFeatures::SIGN_EXTENSION)
    .union(WasmFeatures::SATURATING_FLOAT_TO_INT)
    .union(WasmFeatures::MULTI_VALUE)
    .union(WasmFeatures::BULK_MEMORY)
    .union(WasmFeatures::REFERENCE_TYPES)
    .union(WasmFeatures::GC_TYPES);

/// A module with our counters in it.
pub struct Instrumented {
    pub module: Vec<u8>,
    /// The size that its memory starts with.
    pub pages: u64,
    /// The sizes that its tables start with, summed.
    pub table_elements: u64,
    /// The part of decoding's price that the original's length does not tell.
    pub translation_cost: u64,
    /// The contents of its data segments, summed.
    pub data_bytes: usize,
    /// The most parameters and locals that one of its functions has.
    pub most_locals: u32,
}

/// The most parameters and results that a function type may have.
#[derive(Debug, Clone, Copy)]
pub struct Arity {
    pub parameters: u64,
    pub results: u64,
}

impl Arity {
    /// What programs are held to. A few of the official tests' modules need more.
    pub const PROGRAM: Self = Self { parameters: bounds::PARAMETERS, results: bounds::RESULTS };
}

/// Checks everything about `module` but its imports and entry points, and rewrites it.
pub fn instrument(module: &[u8], arity: Arity) -> Result<Instrumented, Refusal> {
    at_most(bounds::MODULE_BYTES, module.len(), "bytes in the module")?;
    if !module.starts_with(b"\0asm") {
        return Err(Refusal("not a WebAssembly binary".into()));
    }
    let mut parser = Parser::new(0);
    parser.set_features(FEATURES);
    let mut validator = Validator::new_with_features(FEATURES);
    let mut allocations = FuncValidatorAllocations::default();
    let mut shape = Shape::default();
    let mut sections = Sections::default();
    let mut rewriter = None;

    for payload in parser.parse_all(module) {
        let payload = payload?;
        shape.observe(&payload, arity)?;
        if let ValidPayload::Func(function, body) = validator.payload(&payload)? {
            let mut function = function.into_validator(allocations);
            rewriter
                .get_or_insert_with(|| Rewriter::new(shape.additions(), module.len()))
                .rewrite(&body, &mut function, sections.add(SectionId::Code))?;
            allocations = function.into_allocations();
        } else if let Some((id, range)) = payload.as_section() {
            sections.keep(id, module.get(range).unwrap_or_default())?;
        }
    }
    add_functions(&mut sections, &shape);
    add_exports(&mut sections, &shape);
    Ok(Instrumented {
        module: sections.assemble(),
        pages: shape.pages.unwrap_or(0),
        table_elements: shape.table_elements,
        translation_cost: rewriter.as_ref().map_or(0, |rewriter| rewriter.translation_cost),
        data_bytes: shape.data_bytes,
        most_locals: rewriter.map_or(0, |rewriter| rewriter.most_locals),
    })
}

/// How much a module has of each thing, imports included.
#[derive(Default)]
struct Shape {
    types: u32,
    functions: u32,
    tables: u32,
    globals: u32,
    pages: Option<u64>,
    table_elements: u64,
    data_bytes: usize,
    start: Option<u32>,
}

impl Shape {
    /// Counts a section and holds it to the limits, before the validator spends anything on it.
    fn observe(&mut self, payload: &Payload, arity: Arity) -> Result<(), Refusal> {
        match payload {
            Payload::TypeSection(types) => {
                grow(&mut self.types, types.count(), bounds::TYPES, "types")?;
                for ty in types.clone().into_iter_err_on_gc_types() {
                    let ty = ty?;
                    at_most(arity.parameters, ty.params().len(), "parameters")?;
                    at_most(arity.results, ty.results().len(), "results")?;
                }
            }
            Payload::ImportSection(imports) => {
                at_most(bounds::IMPORTS, imports.count(), "imports")?;
                for import in imports.clone() {
                    match import?.ty {
                        TypeRef::Func(_) => self.functions += 1,
                        TypeRef::Table(_) => self.tables += 1,
                        TypeRef::Global(_) => self.globals += 1,
                        TypeRef::Memory(_) | TypeRef::Tag(_) => {}
                    }
                }
            }
            Payload::FunctionSection(functions) => {
                grow(&mut self.functions, functions.count(), bounds::FUNCTIONS, "functions")?;
            }
            Payload::TableSection(tables) => {
                grow(&mut self.tables, tables.count(), bounds::TABLES, "tables")?;
                for table in tables.clone() {
                    let elements = table?.ty.initial;
                    at_most(bounds::TABLE_ELEMENTS, elements, "elements in a table")?;
                    self.table_elements += elements;
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories.clone() {
                    let pages = memory?.initial;
                    at_most(bounds::PAGES, pages, "pages of memory")?;
                    self.pages = Some(pages);
                }
            }
            Payload::GlobalSection(globals) => {
                grow(&mut self.globals, globals.count(), bounds::GLOBALS, "globals")?;
            }
            Payload::ExportSection(exports) => {
                at_most(bounds::EXPORTS, exports.count(), "exports")?;
                for export in exports.clone() {
                    let name = export?.name;
                    at_most(bounds::NAME_BYTES, name.len(), "bytes in an export's name")?;
                    if name.starts_with(RESERVED_PREFIX) {
                        return Err(Refusal(format!("the export name {name:?} is reserved")));
                    }
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(*func),
            Payload::ElementSection(segments) => {
                at_most(bounds::SEGMENTS, segments.count(), "element segments")?;
            }
            Payload::DataSection(segments) => {
                at_most(bounds::SEGMENTS, segments.count(), "data segments")?;
                for segment in segments.clone() {
                    self.data_bytes += segment?.data.len();
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn additions(&self) -> Additions {
        Additions { fuel: self.globals, height: self.globals + 1, refuel: self.functions }
    }
}

fn grow(total: &mut u32, count: u32, limit: u64, what: &str) -> Result<(), Refusal> {
    *total = total.saturating_add(count);
    at_most(limit, *total, what)
}

/// Adds the function that calls the host, and one for each measure, which charges for its
/// argument and returns it.
fn add_functions(sections: &mut Sections, shape: &Shape) {
    const FUNCTION_TYPE: u8 = 0x60;
    let (plain_type, measuring_type) = (shape.types, shape.types + 1);
    for values in [&[][..], &[ValType::I32]] {
        let entry = sections.add(SectionId::Type);
        entry.push(FUNCTION_TYPE);
        values.encode(entry);
        values.encode(entry);
    }

    let no_locals = || vec![0];
    let mut body = no_locals();
    InstructionSink::new(&mut body).i32_const(0).call_indirect(shape.tables, plain_type).end();
    plain_type.encode(sections.add(SectionId::Function));
    body.encode(sections.add(SectionId::Code));

    for measure in Measure::ALL {
        let (units, per) = measure.rate();
        let mut body = no_locals();
        shape.additions().charge(&mut body, |code| {
            code.local_get(0).i64_extend_i32_u();
            code.i64_const(units as i64).i64_mul().i64_const(per as i64).i64_div_u();
        });
        InstructionSink::new(&mut body).local_get(0).end();
        measuring_type.encode(sections.add(SectionId::Function));
        body.encode(sections.add(SectionId::Code));
    }
}

/// Adds the counters and the table, and exports all that the host needs.
fn add_exports(sections: &mut Sections, shape: &Shape) {
    let counters =
        [(ValType::I64, ConstExpr::i64_const(0)), (ValType::I32, ConstExpr::i32_const(0))];
    for (val_type, zero) in counters {
        let entry = sections.add(SectionId::Global);
        GlobalType { val_type, mutable: true, shared: false }.encode(entry);
        zero.encode(entry);
    }
    let element_type = RefType::FUNCREF;
    TableType { element_type, table64: false, minimum: 1, maximum: Some(1), shared: false }
        .encode(sections.add(SectionId::Table));

    let additions = shape.additions();
    let exports = [
        (FUEL, ExportKind::Global, Some(additions.fuel)),
        (HEIGHT, ExportKind::Global, Some(additions.height)),
        (REFUEL, ExportKind::Table, Some(shape.tables)),
        (MEMORY, ExportKind::Memory, shape.pages.map(|_| 0)),
        (START, ExportKind::Func, shape.start),
    ];
    for (name, kind, index) in exports {
        if let Some(index) = index {
            let entry = sections.add(SectionId::Export);
            name.encode(entry);
            kind.encode(entry);
            index.encode(entry);
        }
    }
}

/// The sections of the rewritten module by id, each a count and its entries.
#[derive(Default)]
struct Sections([Option<(u32, Vec<u8>)>; 13]);

impl Sections {
    /// Copies a section of the original, unless it is one that we drop or rewrite.
    fn keep(&mut self, id: u8, contents: &[u8]) -> Result<(), Refusal> {
        let dropped = [SectionId::Custom, SectionId::Start, SectionId::Code].map(u8::from);
        if let Some(section) = self.0.get_mut(usize::from(id)).filter(|_| !dropped.contains(&id)) {
            let mut reader = BinaryReader::new(contents, 0);
            let count = reader.read_var_u32()?;
            *section = Some((count, contents[reader.current_position()..].to_vec()));
        }
        Ok(())
    }

    /// Counts one more entry, which the caller then appends to the result.
    fn add(&mut self, id: SectionId) -> &mut Vec<u8> {
        let (count, entries) = self.0[id as usize].get_or_insert_default();
        *count += 1;
        entries
    }

    fn assemble(&self) -> Vec<u8> {
        use SectionId::*;
        let order =
            [Type, Import, Function, Table, Memory, Global, Export, Element, DataCount, Code, Data];
        let mut module = wasm_encoder::Module::HEADER.to_vec();
        for id in order {
            let Some((count, entries)) = &self.0[id as usize] else { continue };
            let mut prefix = Vec::new();
            count.encode(&mut prefix);
            module.push(id.into());
            (prefix.len() + entries.len()).encode(&mut module);
            module.extend_from_slice(&prefix);
            module.extend_from_slice(entries);
        }
        module
    }
}
