//! Validates one function, and rewrites it to count its compute and its stack height.
//!
//! A body is cut into stretches, each ending with a branch, `loop`, `if`, `else` or `end`, so that
//! control enters one only at its top. There the whole stretch is paid for.
//!
//! A function adds its height to its caller's, which it finds in a global, and keeps the sum in an
//! added local. It sets the global before each call, so returning needs no code.

use wasm_encoder::{BlockType, Encode, InstructionSink, ValType};
use wasmparser::{
    FuncValidator, FunctionBody, Operator, ValidatorResources, WasmModuleResources as _,
};

use super::bounds::{self, Refusal, at_most};
use super::costs::{self, Measure};

/// The height global's value after a trap for too high a stack.
pub const OVERFLOWED: i32 = -1;

/// Where a module's additions are. They follow its own items, so no index in it changes.
#[derive(Debug, Clone, Copy)]
pub struct Additions {
    /// An i64 global: the compute that may be used before the host must be asked for more.
    pub fuel: u32,
    /// An i32 global: the stack height of the function that is making a call.
    pub height: u32,
    /// A function that asks the host. One function for each [`Measure`] follows it.
    pub refuel: u32,
}

impl Additions {
    /// Subtracts from the fuel the i64 that `amount` pushes.
    pub fn charge(&self, code: &mut Vec<u8>, amount: impl FnOnce(&mut InstructionSink)) {
        let mut code = InstructionSink::new(code);
        code.global_get(self.fuel);
        amount(&mut code);
        code.i64_sub().global_set(self.fuel);
        code.global_get(self.fuel).i64_const(0).i64_lt_s();
        code.if_(BlockType::Empty).call(self.refuel).end();
    }
}

/// Rewrites the functions of one module, in buffers that it keeps between them.
pub struct Rewriter {
    additions: Additions,
    /// How many more locals the module may declare.
    locals_left: u64,
    /// The function's finished stretches.
    code: Vec<u8>,
    stretch: Vec<u8>,
    stretch_cost: u64,
    head: Vec<u8>,
    /// What translating the functions so far costs, beyond their bytes.
    pub translation_cost: u64,
    pub most_locals: u32,
}

type Validator = FuncValidator<ValidatorResources>;

impl Rewriter {
    pub fn new(additions: Additions, module_bytes: usize) -> Self {
        Self {
            additions,
            locals_left: bounds::LOCALS + module_bytes as u64,
            code: Vec::new(),
            stretch: Vec::new(),
            stretch_cost: 0,
            head: Vec::new(),
            translation_cost: 0,
            most_locals: 0,
        }
    }

    /// Appends `body`, rewritten, to the entries of a code section.
    pub fn rewrite(
        &mut self,
        body: &FunctionBody,
        validator: &mut Validator,
        entries: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        at_most(bounds::BODY_BYTES, body.as_bytes().len(), "bytes in a function")?;
        self.translation_cost += costs::MODULE_FUNCTION;
        self.head.clear();
        self.code.clear();
        self.declare_locals(body, validator)?;
        let locals = validator.len_locals();
        self.most_locals = self.most_locals.max(locals);
        self.stretch_cost = u64::from(locals) / costs::LOCALS_PER_UNIT;
        let operands = self.meter(body, validator)?;

        let height = bounds::FRAME_HEIGHT as u32 + locals + operands;
        let mut head = InstructionSink::new(&mut self.head);
        head.global_get(self.additions.height).i32_const(height as i32).i32_add();
        head.local_tee(locals).i32_const(bounds::STACK_HEIGHT as i32).i32_gt_u();
        head.if_(BlockType::Empty).i32_const(OVERFLOWED).global_set(self.additions.height);
        head.unreachable().end();

        (self.head.len() + self.code.len()).encode(entries);
        entries.extend_from_slice(&self.head);
        entries.extend_from_slice(&self.code);
        Ok(())
    }

    /// Copies the function's locals, and adds one for its stack height.
    fn declare_locals(
        &mut self,
        body: &FunctionBody,
        validator: &mut Validator,
    ) -> Result<(), Refusal> {
        let mut groups = body.get_locals_reader()?;
        let start = groups.original_position();
        for _ in 0..groups.get_count() {
            let offset = groups.original_position();
            let (count, ty) = groups.read()?;
            let locals = u64::from(validator.len_locals()) + u64::from(count);
            at_most(bounds::LOCALS, locals, "locals in a function")?;
            let too_many = || Refusal("too many locals for a module of its size".into());
            self.locals_left = self.locals_left.checked_sub(count.into()).ok_or_else(too_many)?;
            validator.define_locals(offset, count, ty)?;
        }
        (groups.get_count() + 1).encode(&mut self.head);
        self.head.extend_from_slice(between(body, start, groups.original_position()));
        1u32.encode(&mut self.head);
        ValType::I32.encode(&mut self.head);
        Ok(())
    }

    /// Copies the instructions with their charges. Returns the most operands ever on the stack.
    fn meter(&mut self, body: &FunctionBody, validator: &mut Validator) -> Result<u32, Refusal> {
        let mut reader = body.get_operators_reader()?;
        let mut operands = 0;
        // The nesting of the block whose remainder cannot be reached. That code is left out, so
        // that nothing depends on how a validator counts operands where the standard does not.
        let mut dead_at = None;
        while !reader.eof() {
            let (operator, offset) = reader.read_with_offset()?;
            let nesting = validator.control_stack_height();
            check_shape(&operator, validator)?;
            validator.op(offset, &operator)?;
            at_most(bounds::NESTING, validator.control_stack_height(), "nested blocks")?;

            if dead_at == Some(nesting) && matches!(operator, Operator::Else | Operator::End) {
                dead_at = None;
            }
            if dead_at.is_some() {
                continue;
            }
            operands = operands.max(validator.operand_stack_height());
            let bytes = between(body, offset, reader.original_position());
            self.push(&operator, bytes, validator.len_locals());

            use Operator::*;
            match operator {
                Br { .. } | BrTable { .. } | Return | Unreachable => dead_at = Some(nesting),
                BrIf { .. } | Loop { .. } | If { .. } | Else | End => self.end_stretch(),
                _ => {}
            }
        }
        validator.finish(reader.original_position())?;
        at_most(bounds::OPERANDS, operands, "operands on a function's stack")?;
        Ok(operands)
    }

    fn push(&mut self, operator: &Operator, bytes: &[u8], height_local: u32) {
        let mut code = InstructionSink::new(&mut self.stretch);
        if matches!(operator, Operator::Call { .. } | Operator::CallIndirect { .. }) {
            code.local_get(height_local).global_set(self.additions.height);
        } else if let Some(measure) = Measure::of(operator) {
            code.call(self.additions.refuel + 1 + measure as u32);
        }
        self.stretch.extend_from_slice(bytes);
        self.stretch_cost += costs::instruction(bytes);
    }

    fn end_stretch(&mut self) {
        let cost = std::mem::take(&mut self.stretch_cost);
        if cost > 0 {
            self.translation_cost += costs::MODULE_STRETCH;
            self.additions.charge(&mut self.code, |code| {
                code.i64_const(cost as i64);
            });
        }
        self.code.append(&mut self.stretch);
    }
}

/// The bytes of `body` between two offsets in its module.
fn between<'a>(body: &FunctionBody<'a>, start: usize, end: usize) -> &'a [u8] {
    let base = body.range().start;
    &body.as_bytes()[start - base..end - base]
}

/// Bounds the work that validating and translating one instruction can take.
fn check_shape(operator: &Operator, validator: &Validator) -> Result<(), Refusal> {
    use Operator::*;
    match operator {
        BrTable { targets } => at_most(bounds::BRANCH_TARGETS, targets.len(), "branch targets"),
        Block { blockty } | Loop { blockty } | If { blockty } => {
            let wasmparser::BlockType::FuncType(index) = blockty else { return Ok(()) };
            match validator.resources().sub_type_at(*index).map(|ty| &ty.composite_type.inner) {
                Some(wasmparser::CompositeInnerType::Func(ty)) => {
                    at_most(bounds::RESULTS, ty.params().len(), "parameters of a block")
                }
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
