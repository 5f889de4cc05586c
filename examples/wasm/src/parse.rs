//! Reads a module's sections into what translating and instantiating need.

use std::collections::BTreeMap;

use wasmparser::{
    ConstExpr, DataKind, ElementItems, ElementKind, ExternalKind, FuncToValidate, FuncType, FuncValidatorAllocations,
    FunctionBody, GlobalType, KnownCustom, MemoryType, Name, NameSectionReader, Operator, Parser, Payload, Result,
    TableType, TypeRef, ValidPayload, Validator, ValidatorResources, WasmFeatures,
};

use crate::value::Slot;

/// A module, less its code. In each list, what is imported comes first.
#[derive(Default)]
pub struct Info {
    pub types: Vec<FuncType>,
    pub imports: Vec<Import>,
    pub functions: Vec<Function>,
    pub tables: Vec<TableType>,
    pub memories: Vec<MemoryType>,
    pub globals: Vec<Global>,
    pub exports: BTreeMap<String, (ExternalKind, u32)>,
    pub start: Option<u32>,
    pub elements: Vec<Segment<Constant>>,
    pub data: Vec<Segment<u8>>,
    /// From the name section, by function.
    names: BTreeMap<u32, String>,
    /// Where the body of each function that is not imported starts.
    offsets: Vec<u32>,
}

pub struct Import {
    pub module: String,
    pub name: String,
    pub ty: TypeRef,
}

#[derive(Clone, Copy)]
pub struct Function {
    pub ty: u32,
    pub is_imported: bool,
    /// It may be reached by other ways than the module's own direct calls.
    pub escapes: bool,
}

pub struct Global {
    pub ty: GlobalType,
    /// None if it is imported.
    pub initial: Option<Constant>,
}

/// A constant expression.
#[derive(Clone, Copy)]
pub enum Constant {
    Bits(Slot),
    Global(u32),
    Function(u32),
}

pub struct Segment<T> {
    /// For an active segment, the table or memory and the place in it.
    pub target: Option<(u32, Constant)>,
    pub items: Vec<T>,
}

/// A module's code, which is not yet validated.
#[derive(Default)]
pub struct Code<'a> {
    pub bodies: Vec<(FuncToValidate<ValidatorResources>, FunctionBody<'a>)>,
}

pub fn parse(bytes: &[u8], features: WasmFeatures) -> Result<(Info, Code<'_>)> {
    let (mut parser, mut validator) = (Parser::new(0), Validator::new_with_features(features));
    let (mut info, mut code) = (Info::default(), Code::default());
    parser.set_features(features);
    for payload in parser.parse_all(bytes) {
        let payload = payload?;
        match (validator.payload(&payload)?, payload) {
            (ValidPayload::Func(function, body), _) => {
                info.offsets.push(body.range().start as u32);
                code.bodies.push((function, body));
            }
            (_, Payload::CustomSection(section)) => {
                if let KnownCustom::Name(section) = section.as_known() {
                    info.read_names(section);
                }
            }
            (_, payload) => info.read(payload)?,
        }
    }
    Ok((info, code))
}

impl Info {
    pub fn function_type(&self, function: u32) -> &FuncType {
        &self.types[self.functions[function as usize].ty as usize]
    }

    /// The function's index, with its name if it has one.
    pub fn function_name(&self, function: u32) -> String {
        self.names.get(&function).map_or(function.to_string(), |name| format!("{function}:{}", name.escape_debug()))
    }

    /// The function whose body holds this offset in the module's bytes.
    pub fn function_at(&self, offset: u32) -> Option<u32> {
        let body = self.offsets.partition_point(|&start| start <= offset).checked_sub(1)?;
        Some((self.functions.len() - self.offsets.len() + body) as u32)
    }

    fn read(&mut self, payload: Payload<'_>) -> Result<()> {
        match payload {
            Payload::TypeSection(types) => self.types = types.into_iter_err_on_gc_types().collect::<Result<_>>()?,
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    self.import(import?);
                }
            }
            Payload::FunctionSection(types) => {
                for ty in types {
                    self.functions.push(Function { ty: ty?, is_imported: false, escapes: false });
                }
            }
            Payload::TableSection(tables) => {
                for table in tables {
                    self.tables.push(table?.ty);
                }
            }
            Payload::MemorySection(memories) => self.memories.extend(memories.into_iter().collect::<Result<Vec<_>>>()?),
            Payload::GlobalSection(globals) => {
                for global in globals {
                    let wasmparser::Global { ty, init_expr } = global?;
                    let initial = Some(self.constant(&init_expr)?);
                    self.globals.push(Global { ty, initial });
                }
            }
            Payload::ExportSection(exports) => {
                for export in exports {
                    let wasmparser::Export { name, kind, index } = export?;
                    if kind == ExternalKind::Func {
                        self.escape(index);
                    }
                    self.exports.insert(name.to_owned(), (kind, index));
                }
            }
            Payload::StartSection { func, .. } => {
                self.escape(func);
                self.start = Some(func);
            }
            Payload::ElementSection(segments) => {
                for segment in segments {
                    self.element_segment(segment?)?;
                }
            }
            Payload::DataSection(segments) => {
                for segment in segments {
                    let wasmparser::Data { kind, data, .. } = segment?;
                    let target = match kind {
                        DataKind::Active { memory_index, offset_expr } => {
                            Some((memory_index, self.constant(&offset_expr)?))
                        }
                        DataKind::Passive => None,
                    };
                    self.data.push(Segment { target, items: data.to_vec() });
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A fault in a custom section does not make a module invalid, so this takes what it can.
    fn read_names(&mut self, section: NameSectionReader<'_>) {
        for subsection in section.into_iter().map_while(Result::ok) {
            if let Name::Function(names) = subsection {
                self.names.extend(names.into_iter().map_while(Result::ok).map(|it| (it.index, it.name.to_owned())));
            }
        }
    }

    fn import(&mut self, wasmparser::Import { module, name, ty }: wasmparser::Import<'_>) {
        match ty {
            TypeRef::Func(ty) => self.functions.push(Function { ty, is_imported: true, escapes: true }),
            TypeRef::Table(ty) => self.tables.push(ty),
            TypeRef::Memory(ty) => self.memories.push(ty),
            TypeRef::Global(ty) => self.globals.push(Global { ty, initial: None }),
            _ => unreachable!("the validator refuses other proposals"),
        }
        self.imports.push(Import { module: module.to_owned(), name: name.to_owned(), ty });
    }

    fn element_segment(&mut self, segment: wasmparser::Element<'_>) -> Result<()> {
        let items: Result<_> = match segment.items {
            ElementItems::Functions(all) => all.into_iter().map(|function| Ok(self.escape(function?))).collect(),
            ElementItems::Expressions(_, all) => all.into_iter().map(|item| self.constant(&item?)).collect(),
        };
        let (target, items) = match segment.kind {
            ElementKind::Active { table_index, offset_expr } => {
                (Some((table_index.unwrap_or(0), self.constant(&offset_expr)?)), items?)
            }
            ElementKind::Passive => (None, items?),
            ElementKind::Declared => (None, Vec::new()),
        };
        self.elements.push(Segment { target, items });
        Ok(())
    }

    fn constant(&mut self, expression: &ConstExpr<'_>) -> Result<Constant> {
        Ok(match expression.get_operators_reader().read()? {
            Operator::I32Const { value } => Constant::Bits(value.cast_unsigned().into()),
            Operator::I64Const { value } => Constant::Bits(value.cast_unsigned().into()),
            Operator::F32Const { value } => Constant::Bits(value.bits().into()),
            Operator::F64Const { value } => Constant::Bits(value.bits().into()),
            Operator::V128Const { value } => Constant::Bits(value.into()),
            Operator::RefNull { .. } => Constant::Bits(0),
            Operator::RefFunc { function_index } => self.escape(function_index),
            Operator::GlobalGet { global_index } => Constant::Global(global_index),
            _ => unreachable!("the validator refuses other proposals"),
        })
    }

    /// Code may take a reference only to a function that is named outside the code, so these are all that escape.
    fn escape(&mut self, function: u32) -> Constant {
        self.functions[function as usize].escapes = true;
        Constant::Function(function)
    }
}

impl Code<'_> {
    /// Validates every function, and says whether any makes a tail call.
    pub fn validate(&self) -> Result<bool> {
        let (mut buffers, mut has_tail_calls) = (FuncValidatorAllocations::default(), false);
        for (function, body) in &self.bodies {
            let mut validate = |features| {
                let function =
                    FuncToValidate { resources: &function.resources, features, index: function.index, ty: function.ty };
                let mut validator = function.into_validator(std::mem::take(&mut buffers));
                validator.validate(body).map(|()| buffers = validator.into_allocations())
            };
            // Trying without the proposal finds its uses, at no cost to the modules that have none.
            if has_tail_calls || validate(function.features - WasmFeatures::TAIL_CALL).is_err() {
                validate(function.features)?;
                has_tail_calls = true;
            }
        }
        Ok(has_tail_calls)
    }
}
