//! Just enough HTTP/1.1, and nothing in common with the code under test.

use std::io::{self, BufRead, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// The path and query, exactly as sent.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(sent, _)| sent.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    /// The password of Basic authentication.
    pub fn password(&self) -> Option<String> {
        let encoded = self.header("authorization")?.strip_prefix("Basic ")?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        Some(pair.split_once(':')?.1.to_owned())
    }

    pub(super) fn read(reader: &mut impl BufRead) -> io::Result<Request> {
        let start = line(reader)?;
        let mut words = start.split(' ').map(str::to_owned);
        let (method, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
        let mut request = Request { method, target, ..Request::default() };
        while let Some((name, value)) = line(reader)?.split_once(':') {
            request.headers.push((name.to_owned(), value.trim().to_owned()));
        }
        if let Some(length) = request.header("content-length") {
            let length = length.parse().map_err(io::Error::other)?;
            reader.take(length).read_to_end(&mut request.body)?;
        }
        let mut chunks_left = request.header("transfer-encoding").is_some();
        while chunks_left {
            let size = u64::from_str_radix(&line(reader)?, 16).map_err(io::Error::other)?;
            reader.take(size).read_to_end(&mut request.body)?;
            line(reader)?;
            chunks_left = size > 0;
        }
        Ok(request)
    }
}

fn line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match reader.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

pub trait Connection: Read + Write {}

impl<T: Read + Write> Connection for T {}

type Script = Box<dyn FnOnce(&mut dyn Connection) -> io::Result<()>>;

pub enum Reply {
    Whole { status: u16, headers: String, body: Vec<u8> },
    Raw(Script),
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Reply::Whole { status, headers: String::new(), body: body.into() }
    }

    pub fn ok(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Reply::new(200, body).header("Content-Type", content_type)
    }

    pub fn redirect(location: &str) -> Self {
        Reply::new(302, "").header("Location", location)
    }

    /// Takes over the connection, status line and all. An error closes it.
    pub fn raw(script: impl FnOnce(&mut dyn Connection) -> io::Result<()> + 'static) -> Self {
        Reply::Raw(Box::new(script))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        match &mut self {
            Reply::Whole { headers, .. } => *headers += &format!("{name}: {value}\r\n"),
            Reply::Raw(_) => panic!("a raw reply writes its own headers"),
        }
        self
    }

    pub(super) fn send(self, request: &Request, connection: &mut dyn Connection) -> io::Result<()> {
        match self {
            Reply::Whole { status, headers, body } => {
                let length = body.len();
                let head =
                    format!("HTTP/1.1 {status} Test\r\n{headers}Content-Length: {length}\r\n\r\n");
                let body = if request.method == "HEAD" { &[][..] } else { &body };
                connection.write_all(&[head.as_bytes(), body].concat())?;
            }
            Reply::Raw(script) => script(connection)?,
        }
        connection.flush()
    }
}
