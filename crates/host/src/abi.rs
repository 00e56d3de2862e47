//! The waPC and WASI calls that a policy makes, independent of the Wasm engine.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use crate::Lookups;

/// policy-server calls these functions in this order, if the module exports them.
pub const INITIALISERS: [&str; 2] = ["_start", "wapc_init"];
pub const ENTRY_POINT: &str = "__guest_call";

const WASI_SUCCESS: i32 = 0;
const WASI_UNSUPPORTED: i32 = 52;

/// One call to a policy, from payload to reply.
pub struct Exchange {
    operation: String,
    payload: Vec<u8>,
    lookups: Lookups,
    reply: Vec<u8>,
    lookup_reply: Vec<u8>,
}

impl Exchange {
    pub fn new(operation: &str, payload: Vec<u8>, lookups: Lookups) -> Self {
        Self { operation: operation.to_owned(), payload, lookups, reply: Vec::new(), lookup_reply: Vec::new() }
    }

    /// The arguments of `ENTRY_POINT`.
    pub fn arguments(&self) -> Result<(i32, i32)> {
        Ok((self.operation.len().try_into()?, self.payload.len().try_into()?))
    }

    /// Takes the value that `ENTRY_POINT` returned.
    pub fn finish(self, status: i32) -> Result<Vec<u8>> {
        if status != 1 {
            bail!("the policy returned a waPC error: {}", String::from_utf8_lossy(&self.reply));
        }
        Ok(self.reply)
    }

    /// Serves the import `name`. If the import returns nothing, the result is ignored.
    pub fn import(&mut self, name: &str, arguments: &[u32], memory: &mut [u8]) -> Result<i32> {
        let mut memory = Memory(memory);
        match (name, arguments) {
            ("__guest_request", &[operation, payload]) => {
                memory.write(operation, self.operation.as_bytes())?;
                memory.write(payload, &self.payload)?;
            }
            ("__guest_response" | "__guest_error", &[at, length]) => self.reply = memory.read(at, length)?.to_vec(),
            ("__host_call", &[_, _, area, area_length, name, name_length, body, body_length]) => {
                let area = String::from_utf8_lossy(memory.read(area, area_length)?);
                let name = String::from_utf8_lossy(memory.read(name, name_length)?);
                let answer = self.lookups.answer(&area, &name, memory.read(body, body_length)?);
                let succeeded = answer.is_ok();
                self.lookup_reply = answer.map_or_else(|error| format!("{error:#}"), |found| found.to_string()).into();
                return Ok(succeeded.into());
            }
            ("__host_response_len" | "__host_error_len", []) => return Ok(self.lookup_reply.len().try_into()?),
            ("__host_response" | "__host_error", &[at]) => memory.write(at, &self.lookup_reply)?,
            ("__console_log" | "environ_get" | "args_get", _) => {}
            ("environ_sizes_get" | "args_sizes_get", &[count, size]) => {
                memory.write(count, &[0; 4])?;
                memory.write(size, &[0; 4])?;
            }
            ("clock_time_get", &[_, _, at]) => {
                let nanoseconds = u64::try_from(SystemTime::now().duration_since(UNIX_EPOCH)?.as_nanos())?;
                memory.write(at, &nanoseconds.to_le_bytes())?;
            }
            // Policies use this only to seed hash maps, and a fixed seed makes instruction counts repeatable.
            ("random_get", &[at, length]) => memory.write(at, &vec![0; length as usize])?,
            ("proc_exit", _) => bail!("the policy exited"),
            _ => return Ok(WASI_UNSUPPORTED),
        }
        Ok(WASI_SUCCESS)
    }
}

struct Memory<'a>(&'a mut [u8]);

impl Memory<'_> {
    const OUT_OF_BOUNDS: &'static str = "the policy passed an address outside its memory";

    fn read(&self, at: u32, length: u32) -> Result<&[u8]> {
        self.0.get(span(at, length as usize)).context(Self::OUT_OF_BOUNDS)
    }

    fn write(&mut self, at: u32, bytes: &[u8]) -> Result<()> {
        self.0.get_mut(span(at, bytes.len())).context(Self::OUT_OF_BOUNDS)?.copy_from_slice(bytes);
        Ok(())
    }
}

fn span(at: u32, length: usize) -> Range<usize> {
    at as usize..(at as usize).saturating_add(length)
}
