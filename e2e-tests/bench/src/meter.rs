//! Runs a module in wasmtime, policy-server's engine.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use e2e_tests::worst_cases::WorstCase;
use policy_host::abi::{ENTRY_POINT, Exchange, INITIALISERS};
use policy_host::{Lookups, payload};
use wasmtime::{Caller, Config, Engine, Extern, InstancePre, Linker, Module, Store, Val};

pub struct Meter {
    pub bytes: usize,
    /// Counting instructions slows a module down, so the time is measured on a second compilation.
    counting: InstancePre<Exchange>,
    timing: InstancePre<Exchange>,
}

pub struct Cost {
    pub instructions: u64,
    pub memory: usize,
    pub reply: Vec<u8>,
}

impl Meter {
    pub fn new(wasm: &[u8]) -> Result<Self> {
        Ok(Self { bytes: wasm.len(), counting: prepare(wasm, true)?, timing: prepare(wasm, false)? })
    }

    pub fn count(&self, payload: &[u8]) -> Result<Cost> {
        self.count_with(payload, Lookups::none())
    }

    pub fn count_case(&self, case: &WorstCase) -> Result<Cost> {
        self.count_with(&payload(&case.request, &case.settings), case.lookups.clone())
    }

    fn count_with(&self, payload: &[u8], lookups: Lookups) -> Result<Cost> {
        let mut store = new_store(&self.counting, payload, lookups);
        store.set_fuel(u64::MAX)?;
        let (status, memory) = validate(&self.counting, &mut store)?;
        Ok(Cost { instructions: u64::MAX - store.get_fuel()?, memory, reply: store.into_data().finish(status)? })
    }

    /// Measures the time from creating the instance to dropping it.
    pub fn time(&self, payload: &[u8]) -> Result<Duration> {
        self.time_with(payload, Lookups::none())
    }

    pub fn time_with(&self, payload: &[u8], lookups: Lookups) -> Result<Duration> {
        let start = Instant::now();
        validate(&self.timing, &mut new_store(&self.timing, payload, lookups))?;
        Ok(start.elapsed())
    }
}

fn new_store(module: &InstancePre<Exchange>, payload: &[u8], lookups: Lookups) -> Store<Exchange> {
    Store::new(module.module().engine(), Exchange::new("validate", payload.to_vec(), lookups))
}

/// Returns the call's status, and the bytes of memory that the instance ends with.
fn validate(module: &InstancePre<Exchange>, store: &mut Store<Exchange>) -> Result<(i32, usize)> {
    let instance = module.instantiate(&mut *store)?;
    for name in INITIALISERS {
        if let Some(initialise) = instance.get_func(&mut *store, name) {
            initialise.call(&mut *store, &[], &mut [])?;
        }
    }
    let arguments = store.data().arguments()?;
    let status = instance.get_typed_func(&mut *store, ENTRY_POINT)?.call(&mut *store, arguments)?;
    Ok((status, instance.get_memory(&mut *store, "memory").context("no memory")?.data_size(store)))
}

fn prepare(wasm: &[u8], counts: bool) -> Result<InstancePre<Exchange>> {
    let engine = Engine::new(Config::new().consume_fuel(counts))?;
    let module = Module::new(&engine, wasm)?;
    let mut linker = Linker::new(&engine);
    for import in module.imports() {
        let name = import.name().to_owned();
        let serve = move |mut caller: Caller<'_, Exchange>, arguments: &[Val], results: &mut [Val]| {
            let memory =
                caller.get_export("memory").and_then(Extern::into_memory).expect("a policy exports its memory");
            let (memory, exchange) = memory.data_and_store_mut(&mut caller);
            let words: Vec<_> = arguments.iter().map(|word| word.i32().unwrap_or_default().cast_unsigned()).collect();
            results.fill(Val::I32(exchange.import(&name, &words, memory).map_err(wasmtime::Error::msg)?));
            Ok(())
        };
        linker.func_new(import.module(), import.name(), import.ty().unwrap_func().clone(), serve)?;
    }
    Ok(linker.instantiate_pre(&module)?)
}
