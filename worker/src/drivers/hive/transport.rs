//! Thrift calls to HiveServer2 over a blocking socket, either unframed for NOSASL or framed for SASL PLAIN.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType, TOutputProtocol,
    TType,
};

use super::thrift_value::ThriftValue;
use crate::driver::DbError;

// Status bytes of the SASL negotiation.
const SASL_START: u8 = 1;
const SASL_OK: u8 = 2;
const SASL_COMPLETE: u8 = 5;
/// A server that expects the other authentication mode may never respond.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(12);
const HANDSHAKE_HINT: &str = "`auth` in the URL (`plain` or `nosasl`) and the use of TLS must match the server";

#[derive(Clone)]
pub struct ConnectOptions {
    pub host: String,
    pub port: u16,
    pub tls: Option<Arc<ClientConfig>>,
    pub is_sasl: bool,
    pub user: String,
    pub password: String,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Transport {
    stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
    /// `None` if the transport is unframed.
    remaining_frame_bytes: Option<usize>,
    has_received_response: bool,
    /// A call failed partway, so the stream's position is not at the start of a response.
    is_broken: bool,
}

impl Transport {
    pub fn connect(options: &ConnectOptions) -> Result<Self, DbError> {
        let host = options.host.trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, options.port)).map_err(DbError::connection_lost)?;
        socket
            .set_nodelay(true)
            .and(socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT)))
            .map_err(DbError::connection_lost)?;
        let tcp_stream = socket.try_clone().map_err(DbError::connection_lost)?;
        let stream: Box<dyn Stream> = match &options.tls {
            Some(config) => {
                let name = ServerName::try_from(host.to_owned()).map_err(DbError::permanent)?;
                Box::new(StreamOwned::new(
                    ClientConnection::new(config.clone(), name).map_err(DbError::connection_lost)?,
                    tcp_stream,
                ))
            }
            None => Box::new(tcp_stream),
        };
        let stream = BufReader::with_capacity(64 << 10, stream);
        let mut transport =
            Self { stream, socket, remaining_frame_bytes: None, has_received_response: false, is_broken: false };
        if options.is_sasl {
            transport
                .authenticate(options)
                .map_err(|error| DbError::connection_lost(format_args!("{error}; {HANDSHAKE_HINT}")))??;
        }
        Ok(transport)
    }

    /// The outer error is a transport failure, and the inner one a rejected login.
    fn authenticate(
        &mut self,
        ConnectOptions { user, password, .. }: &ConnectOptions,
    ) -> io::Result<Result<(), DbError>> {
        self.write_frame(&[SASL_START], b"PLAIN")?;
        self.write_frame(&[SASL_OK], format!("\0{user}\0{password}").as_bytes())?;
        let (mut header, mut detail) = ([0; 5], Vec::new());
        self.stream.read_exact(&mut header)?;
        let [status @ SASL_START..=SASL_COMPLETE, length @ ..] = header else {
            return Err(io::Error::other("the response is not a SASL message"));
        };
        (&mut self.stream).take(u32::from_be_bytes(length).min(4096).into()).read_to_end(&mut detail)?;
        (self.remaining_frame_bytes, self.has_received_response) = (Some(0), true);
        Ok(match status {
            SASL_COMPLETE => Ok(()),
            _ => Err(DbError::permanent(format_args!("authentication failed: {}", String::from_utf8_lossy(&detail)))),
        })
    }

    fn write_frame(&mut self, status: &[u8], frame: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(&[status, &(frame.len() as u32).to_be_bytes(), frame].concat())
    }

    /// Returns the response of `method` without checking its `TStatus`.
    pub fn call(&mut self, method: &str, request: ThriftValue) -> Result<ThriftValue, DbError> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(DbError::connection_lost("the connection is broken"));
        }
        let read_timeout = if self.has_received_response { None } else { Some(HANDSHAKE_TIMEOUT) };
        self.socket.set_read_timeout(read_timeout).map_err(DbError::connection_lost)?;
        let (message_type, response) = self.send_and_receive(method, request).map_err(|error| {
            let detail = match error {
                thrift::Error::Transport(error) => error.message,
                thrift::Error::Protocol(error) => error.message,
                other => other.to_string(),
            };
            DbError::connection_lost(if self.has_received_response {
                detail
            } else {
                format!("{detail}; {HANDSHAKE_HINT}")
            })
        })?;
        (self.has_received_response, self.is_broken) = (true, false);
        match response {
            ThriftValue::Struct(mut fields) if message_type == TMessageType::Reply && !fields.is_empty() => {
                Ok(fields.remove(0).1)
            }
            exception => Err(DbError::permanent(exception.field(1).to_text()).into_partially_applied()),
        }
    }

    fn send_and_receive(&mut self, method: &str, request: ThriftValue) -> thrift::Result<(TMessageType, ThriftValue)> {
        let mut message = Vec::new();
        let mut output = TBinaryOutputProtocol::new(&mut message, true);
        output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
        request.write_as_field(&mut output, 1)?;
        output.write_field_stop()?;
        match self.remaining_frame_bytes {
            Some(_) => self.write_frame(&[], &message)?,
            None => self.stream.get_mut().write_all(&message)?,
        }
        self.stream.get_mut().flush()?;
        let mut input = TBinaryInputProtocol::new(self, true);
        Ok((input.read_message_begin()?.message_type, ThriftValue::read(&mut input, TType::Struct)?))
    }

    /// Shutting down the returned socket interrupts a blocked call.
    pub fn clone_socket(&self) -> Result<TcpStream, DbError> {
        self.socket.try_clone().map_err(DbError::connection_lost)
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(remaining_frame_bytes) = &mut self.remaining_frame_bytes else { return self.stream.read(buffer) };
        while *remaining_frame_bytes == 0 {
            let mut length = [0; 4];
            self.stream.read_exact(&mut length)?;
            *remaining_frame_bytes = u32::from_be_bytes(length) as usize;
        }
        let max_length = buffer.len().min(*remaining_frame_bytes);
        self.stream.read(&mut buffer[..max_length]).inspect(|count| *remaining_frame_bytes -= count)
    }
}
