//! Python's values as JSON, and back.

use monty_types::{ExcType, ExtFunctionResult, MontyException, MontyObject};
use serde_json::{Map, Number, Value};

use crate::Reply;

/// Half of what a JSON parser takes, so that a call fits into whatever records it.
const MAX_DEPTH: usize = 64;

type Pairs = Vec<(MontyObject, MontyObject)>;

/// The input of a call. A problem completes "name() ".
pub fn arguments(mut positional: Vec<MontyObject>, keywords: Pairs) -> Result<Value, String> {
    let given: Pairs = match positional.pop() {
        None => Vec::new(),
        Some(MontyObject::Dict(pairs)) if positional.is_empty() => pairs.into_iter().collect(),
        Some(_) => return Err("takes keyword arguments, or one dict of them".to_owned()),
    };
    object(given.into_iter().chain(keywords), 0)
        .map_err(|what| format!("takes only what JSON can hold, and got {what}"))
}

fn object(
    pairs: impl IntoIterator<Item = (MontyObject, MontyObject)>,
    depth: usize,
) -> Result<Value, String> {
    let field = |(key, value): (MontyObject, MontyObject)| {
        let key = match key {
            MontyObject::String(key) => key,
            MontyObject::Int(key) => key.to_string(),
            other => return Err(format!("a key of type {}", other.type_name())),
        };
        Ok((key, to_json(value, depth + 1)?))
    };
    pairs.into_iter().map(field).collect::<Result<Map<_, _>, _>>().map(Value::Object)
}

fn to_json(value: MontyObject, depth: usize) -> Result<Value, String> {
    if depth > MAX_DEPTH {
        return Err(format!("a value nested more than {MAX_DEPTH} deep"));
    }
    match value {
        MontyObject::None => Ok(Value::Null),
        MontyObject::Bool(flag) => Ok(flag.into()),
        MontyObject::Int(number) => Ok(number.into()),
        MontyObject::BigInt(number) => u64::try_from(number)
            .map(Value::from)
            .map_err(|_| "an integer of more than 64 bits".to_owned()),
        MontyObject::Float(number) => {
            Number::from_f64(number).map(Value::Number).ok_or_else(|| number.to_string())
        }
        MontyObject::String(text) | MontyObject::Path(text) => Ok(text.into()),
        MontyObject::List(items)
        | MontyObject::Tuple(items)
        | MontyObject::NamedTuple { values: items, .. }
        | MontyObject::Set(items)
        | MontyObject::FrozenSet(items) => {
            items.into_iter().map(|item| to_json(item, depth + 1)).collect()
        }
        MontyObject::Dict(pairs) => object(pairs, depth),
        MontyObject::ClassInstance(instance) if instance.class_type.is_dataclass => {
            object(instance.attrs, depth)
        }
        MontyObject::Cycle(..) => Err("a value that holds itself".to_owned()),
        MontyObject::Repr(text) => Err(format!("{text:.80} (is an `await` missing?)")),
        other => Err(format!("a value of type {}", other.type_name())),
    }
}

pub fn result(reply: Reply) -> ExtFunctionResult {
    match reply {
        Reply::Value(value) => to_python(value).into(),
        Reply::Denied(text) => MontyException::new(ExcType::PermissionError, Some(text)).into(),
        Reply::Failed(text) => MontyException::new(ExcType::RuntimeError, Some(text)).into(),
    }
}

fn to_python(value: Value) -> MontyObject {
    match value {
        Value::Null => MontyObject::None,
        Value::Bool(flag) => MontyObject::Bool(flag),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(number), _) => MontyObject::Int(number),
            (_, Some(number)) => MontyObject::BigInt(number.into()),
            _ => MontyObject::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => MontyObject::String(text),
        Value::Array(items) => MontyObject::List(items.into_iter().map(to_python).collect()),
        Value::Object(fields) => {
            let pair = |(key, value)| (MontyObject::String(key), to_python(value));
            MontyObject::Dict(fields.into_iter().map(pair).collect())
        }
    }
}
