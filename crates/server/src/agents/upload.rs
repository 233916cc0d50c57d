//! The parts of a `multipart/form-data` body.

use std::convert::Infallible;

use axum::body::Bytes;
use outboard_core::text::headline;

use crate::call::Call;
use crate::{Error, Result};

const MAX_PARTS: usize = 1000;

pub struct Part {
    pub field: String,
    pub filename: String,
    pub media_type: Option<String>,
    pub data: Bytes,
}

/// Refuses any field but these.
pub async fn parts(call: &Call, fields: &[&str]) -> Result<Vec<Part>> {
    let bad = |error: multer::Error| {
        Error::invalid(format!(
            "the body must be multipart/form-data: {}",
            headline(&error.to_string(), 200)
        ))
    };
    let body = futures_util::stream::iter([Ok::<_, Infallible>(call.body.clone())]);
    let (mut form, mut parts) = (
        multer::Multipart::new(body, multer::parse_boundary(call.content_type()).map_err(bad)?),
        Vec::new(),
    );
    while let Some(part) = form.next_field().await.map_err(bad)? {
        let field = part.name().unwrap_or_default().trim_end_matches("[]").to_owned();
        if !fields.contains(&field.as_str()) {
            return Err(Error::unserved(format!("the field `{}`", headline(&field, 100))));
        }
        let (filename, media_type) = (
            part.file_name().unwrap_or_default().to_owned(),
            part.content_type().map(|it| it.essence_str().to_owned()),
        );
        parts.push(Part { field, filename, media_type, data: part.bytes().await.map_err(bad)? });
        crate::objects::check_count("an upload", parts.len(), MAX_PARTS)?;
    }
    Ok(parts)
}
