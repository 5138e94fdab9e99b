//! A port in Rust that rotates in place: unscaled, linear and llama3 frequencies, in float32.
//!
//! ```text
//! cargo build --release
//! ropecheck run --model llama-3.1-8b --port target/release/librope.so
//! ```
//!
//! It takes pow, cos and sin in f64 and rounds once, and Rust never fuses a multiply-add unasked.
//! So it holds 4 ULP against the default reference.

mod abi;

use abi::{Call, Spec};
use std::f32::consts::TAU;
use std::ffi::c_int;
use std::io::Write;
use std::slice;

fn frequency(spec: &Spec, pair: i32) -> f32 {
    let exponent = (2 * pair) as f32 / spec.rotary_dim as f32;
    let plain = 1.0 / f64::from(spec.theta as f32).powf(exponent.into()) as f32;
    match spec.scaling {
        abi::LINEAR => plain / spec.factor as f32,
        abi::LLAMA3 => llama3(spec, plain),
        _ => plain,
    }
}

fn llama3(spec: &Spec, plain: f32) -> f32 {
    let (context, factor) = (spec.original_max_position as f32, spec.factor as f32);
    let (low, high) = (spec.low_freq_factor as f32, spec.high_freq_factor as f32);
    let wavelength = TAU / plain;
    if wavelength < context / high {
        plain
    } else if wavelength >= context / low {
        plain / factor
    } else {
        let kept = (context / wavelength - low) / (high - low);
        (1.0 - kept) * plain / factor + kept * plain
    }
}

/// Turns the rotated block of one head. `turns` has each pair's sine and cosine.
fn rotate(block: &mut [f32], turns: &[(f32, f32)], half: bool) {
    for (pair, &(sin, cos)) in turns.iter().enumerate() {
        let (a, b) = if half {
            (pair, pair + turns.len())
        } else {
            (2 * pair, 2 * pair + 1)
        };
        let (x0, x1) = (block[a], block[b]);
        block[a] = x0 * cos - x1 * sin;
        block[b] = x0 * sin + x1 * cos;
    }
}

fn reason_to_decline(spec: &Spec, dtype: i32) -> Option<&'static str> {
    if dtype != abi::FLOAT32 {
        Some("only float32")
    } else if ![abi::UNSCALED, abi::LINEAR, abi::LLAMA3].contains(&spec.scaling) {
        Some("only linear and llama3 scaling")
    } else if !spec.axes.is_null() {
        Some("only one position axis")
    } else if spec.output_pairing != spec.pairing {
        Some("results stay where their pair was")
    } else {
        None
    }
}

#[no_mangle]
pub extern "C" fn ropecheck_port_flags() -> c_int {
    abi::IN_PLACE | abi::STRIDED
}

/// # Safety
/// The pointers in `call` must be as ropecheck.h describes them.
#[no_mangle]
pub unsafe extern "C" fn ropecheck_port(call: &mut Call) -> c_int {
    let spec = &*call.spec;
    if let Some(reason) = reason_to_decline(spec, call.dtype) {
        let _ = write!(&mut call.message[..], "{reason}\0");
        return abi::UNSUPPORTED;
    }
    let inv_freq: Vec<f32> = (0..spec.rotary_dim / 2)
        .map(|pair| frequency(spec, pair))
        .collect();
    let positions = slice::from_raw_parts(call.positions, call.tokens as usize);
    for (token, &position) in (0..).zip(positions) {
        let signed = (position * i64::from(spec.direction)) as f32;
        let turns: Vec<(f32, f32)> = inv_freq
            .iter()
            .map(|frequency| f64::from(signed * frequency).sin_cos())
            .map(|(sin, cos)| (sin as f32, cos as f32))
            .collect();
        for tensor in [&call.q, &call.k] {
            for head in 0..tensor.heads {
                let start = token * tensor.token_stride
                    + head * tensor.head_stride
                    + i64::from(spec.rotary_offset);
                let first = tensor.output.cast::<f32>().add(start as usize);
                let block = slice::from_raw_parts_mut(first, spec.rotary_dim as usize);
                rotate(block, &turns, spec.pairing == abi::HALF);
            }
        }
    }
    abi::OK
}
