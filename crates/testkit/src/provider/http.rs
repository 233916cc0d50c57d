//! Just enough HTTP/1.1: one request for each connection.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// Small and odd, so that pieces end inside lines and inside characters.
const PIECE_BYTES: usize = 37;
/// A long stream goes in larger pieces, to keep its test quick.
const MAX_PIECES: usize = 500;

pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub fn read(connection: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(connection);
    let mut lines = reader.by_ref().lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let target = first.split(' ').nth(1).unwrap_or_default().to_owned();
    let mut headers = BTreeMap::new();
    for line in lines {
        let line = line?;
        let Some((name, value)) = line.split_once(':') else { break };
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let length = headers.get("content-length").and_then(|length| length.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok(Request { target, headers, body })
}

pub fn respond(
    connection: &mut TcpStream,
    status: u16,
    headers: &[(String, String)],
    body: &str,
) -> io::Result<()> {
    let mut response = format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n");
    for (name, value) in headers {
        response += &format!("{name}: {value}\r\n");
    }
    response += &format!("content-length: {}\r\n\r\n{body}", body.len());
    connection.write_all(response.as_bytes())
}

pub fn stream(connection: &mut TcpStream, events: &str) -> io::Result<()> {
    connection.write_all(
        b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: text/event-stream\r\n\
          transfer-encoding: chunked\r\n\r\n",
    )?;
    for piece in events.as_bytes().chunks(PIECE_BYTES.max(events.len() / MAX_PIECES)) {
        let size = format!("{:x}\r\n", piece.len());
        connection.write_all(&[size.as_bytes(), piece, b"\r\n"].concat())?;
    }
    Ok(())
}

pub fn end_stream(connection: &mut TcpStream) -> io::Result<()> {
    connection.write_all(b"0\r\n\r\n")
}
