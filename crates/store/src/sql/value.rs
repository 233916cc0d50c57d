//! Values on their way into and out of a database.

use std::borrow::Cow;

use outboard_core::{Hash, SessionId};

use super::{Fault, Outcome};

/// Even a null has a type, since PostgreSQL prepares a statement for its parameters' types.
#[derive(Clone)]
pub(crate) enum Param<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
}

impl Param<'_> {
    pub fn size(&self) -> usize {
        match self {
            Param::Int(_) => size_of::<i64>(),
            Param::Text(text) => text.as_ref().map_or(0, |text| text.len()),
            Param::Bytes(bytes) => bytes.as_ref().map_or(0, |bytes| bytes.len()),
        }
    }

    /// A copy that borrows nothing.
    pub fn detached(&self) -> Param<'static> {
        match self {
            Param::Int(number) => Param::Int(*number),
            Param::Text(text) => Param::Text(text.as_deref().map(|it| it.to_owned().into())),
            Param::Bytes(bytes) => Param::Bytes(bytes.as_deref().map(|it| it.to_vec().into())),
        }
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { Vec::from([$($crate::sql::Param::from($value)),*]) };
}
pub(crate) use params;

macro_rules! into_param {
    ($($variant:ident($value:ident: $type:ty) = $converted:expr;)*) => {$(
        impl<'a> From<Option<$type>> for Param<'a> {
            fn from(value: Option<$type>) -> Param<'a> {
                Param::$variant(value.map(|$value| $converted))
            }
        }

        impl<'a> From<$type> for Param<'a> {
            fn from($value: $type) -> Param<'a> {
                Param::$variant(Some($converted))
            }
        }
    )*};
}

into_param! {
    Int(number: i64) = number;
    Int(number: u64) = number.try_into().unwrap_or(i64::MAX);
    Int(number: u32) = number.into();
    Int(flag: bool) = flag.into();
    Text(text: &'a str) = text.into();
    Text(text: &'a String) = text.into();
    Text(text: String) = text.into();
    Text(id: SessionId) = id.to_string().into();
    Bytes(bytes: &'a [u8]) = bytes.into();
    Bytes(bytes: Vec<u8>) = bytes.into();
    Bytes(hash: Hash) = hash.0.to_vec().into();
}

pub(crate) enum Cell {
    Null,
    Int(i64),
    /// Text too, which is not trusted to be UTF-8.
    Bytes(Vec<u8>),
}

pub(crate) struct Row(pub Vec<Cell>);

impl Row {
    pub fn get<'a, T: FromCell<'a>>(&'a self, column: usize) -> Outcome<T> {
        self.0.get(column).and_then(T::from_cell).ok_or(Fault::BadColumn(column))
    }
}

pub(crate) trait FromCell<'a>: Sized {
    fn from_cell(cell: &'a Cell) -> Option<Self>;
}

impl<'a, T: FromCell<'a>> FromCell<'a> for Option<T> {
    fn from_cell(cell: &'a Cell) -> Option<Self> {
        if let Cell::Null = cell { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

macro_rules! from_cell {
    ($($variant:ident($value:ident) -> $type:ty = $converted:expr;)*) => {$(
        impl<'a> FromCell<'a> for $type {
            fn from_cell(cell: &'a Cell) -> Option<Self> {
                if let Cell::$variant($value) = cell { $converted } else { None }
            }
        }
    )*};
}

from_cell! {
    Int(number) -> i64 = Some(*number);
    Int(number) -> u64 = (*number).try_into().ok();
    Int(number) -> u32 = (*number).try_into().ok();
    Int(number) -> bool = Some(*number != 0);
    Bytes(bytes) -> &'a [u8] = Some(bytes);
    Bytes(bytes) -> &'a str = str::from_utf8(bytes).ok();
    Bytes(bytes) -> String = String::from_utf8(bytes.clone()).ok();
    Bytes(bytes) -> SessionId = str::from_utf8(bytes).ok()?.parse().ok();
    Bytes(bytes) -> Hash = bytes[..].try_into().ok().map(Hash);
}
