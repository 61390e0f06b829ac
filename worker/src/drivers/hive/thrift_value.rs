//! A dynamically typed Thrift value, which replaces generated code for the few structs that the driver uses.

use std::borrow::Cow;

use thrift::protocol::{TFieldIdentifier, TInputProtocol, TMapIdentifier, TOutputProtocol, TType};

/// Struct fields are accessed by their ids in Hive's `TCLIService.thrift`.
#[derive(Debug, Clone, PartialEq)]
pub enum ThriftValue {
    Absent,
    Bool(bool),
    I32(i32),
    I64(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(Vec<(i16, ThriftValue)>),
    List(Vec<ThriftValue>),
    /// Only a map of strings can be written.
    Map(Vec<(ThriftValue, ThriftValue)>),
}

impl From<&str> for ThriftValue {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl ThriftValue {
    /// Returns `Absent` if the field is missing or `self` is not a struct.
    pub fn field(&self, field_id: i16) -> &Self {
        let Self::Struct(fields) = self else { return &Self::Absent };
        fields.iter().find(|(id, _)| *id == field_id).map_or(&Self::Absent, |(_, value)| value)
    }

    pub fn as_list(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn as_bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }

    pub fn to_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.as_bytes())
    }

    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::I32(number) => Some((*number).into()),
            Self::I64(number) => Some(*number),
            _ => None,
        }
    }

    pub fn read(input: &mut impl TInputProtocol, field_type: TType) -> thrift::Result<Self> {
        Ok(match field_type {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::I32(input.read_i8()?.into()),
            TType::I16 => Self::I32(input.read_i16()?.into()),
            TType::I32 => Self::I32(input.read_i32()?),
            TType::I64 => Self::I64(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct => {
                let mut fields = Vec::new();
                input.read_struct_begin()?;
                loop {
                    let field = input.read_field_begin()?;
                    if field.field_type == TType::Stop {
                        break;
                    }
                    fields.push((field.id.unwrap_or_default(), Self::read(input, field.field_type)?));
                }
                input.read_struct_end()?;
                Self::Struct(fields)
            }
            TType::List => {
                let list = input.read_list_begin()?;
                Self::List((0..list.size).map(|_| Self::read(input, list.element_type)).collect::<Result<_, _>>()?)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let [key, value] = [map.key_type, map.value_type].map(|field_type| field_type.unwrap_or(TType::Void));
                let entries = (0..map.size).map(|_| Ok((Self::read(input, key)?, Self::read(input, value)?)));
                Self::Map(entries.collect::<thrift::Result<_>>()?)
            }
            other => input.skip(other).map(|()| Self::Absent)?,
        })
    }

    pub fn write_as_field(&self, output: &mut impl TOutputProtocol, id: i16) -> thrift::Result<()> {
        let mut begin_field =
            |field_type| output.write_field_begin(&TFieldIdentifier::new::<_, String, _>(None, field_type, id));
        match self {
            Self::Absent | Self::List(_) => Ok(()),
            Self::Bool(flag) => begin_field(TType::Bool).and_then(|()| output.write_bool(*flag)),
            Self::I32(number) => begin_field(TType::I32).and_then(|()| output.write_i32(*number)),
            Self::I64(number) => begin_field(TType::I64).and_then(|()| output.write_i64(*number)),
            Self::Double(number) => begin_field(TType::Double).and_then(|()| output.write_double(*number)),
            Self::Bytes(bytes) => begin_field(TType::String).and_then(|()| output.write_bytes(bytes)),
            Self::Struct(fields) => {
                begin_field(TType::Struct)?;
                fields.iter().try_for_each(|(id, value)| value.write_as_field(output, *id))?;
                output.write_field_stop()
            }
            Self::Map(entries) => {
                begin_field(TType::Map)?;
                output.write_map_begin(&TMapIdentifier::new(TType::String, TType::String, entries.len() as i32))?;
                entries
                    .iter()
                    .flat_map(|(key, value)| [key, value])
                    .try_for_each(|text| output.write_bytes(text.as_bytes()))
            }
        }
    }
}
