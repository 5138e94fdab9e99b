// As kernel.c, with fused multiply-adds.
include!("tests.rs");

fn rounded(value: f32, bits: f32) -> f32 {
    let lost = 24 - bits as u32;
    f32::from_bits((value.to_bits() + (1 << lost >> 1)) >> lost << lost)
}

fn frequency(p: &[f32], i: usize, position: i64) -> f32 {
    let (kind, dim, mut theta, factor, original) = (p[1] as u8, p[4], p[6], p[7], p[8]);
    let (a, b, at, length) = (p[9], p[10], i as f32, (position + 1) as f32);
    if kind == 2 && length > original {
        theta *= (factor * length / original - (factor - 1.0)).powf(dim / (dim - 2.0));
    }
    let plain = 1.0 / theta.powf(2.0 * at / dim);
    let scaled_base = (theta * factor).powf(-2.0 * at / dim);
    let slow = if p[12] == 1.0 { scaled_base } else { plain / factor };
    let w: f32 = match kind {
        1 => 1.0,
        3 => (at - a) / (b - a),
        4 => (b - original * plain / std::f32::consts::TAU) / (b - a),
        5 => return plain / p[14 + i + usize::from(length > original) * dim as usize / 2],
        6 => return if at < a { slow } else { 0.0 },
        _ => 0.0,
    };
    let w = w.clamp(0.0, 1.0);
    slow.mul_add(w, plain * (1.0 - w))
}

fn rope(p: &[f32], x: &mut [f32], position: i64) {
    let (pairs, bits) = (p[4] as usize / 2, p[13]);
    let tables = if p[12] == 2.0 { 11.0 } else { bits };
    for i in 0..pairs {
        let (s, c) = (position as f32 * frequency(p, i, position)).sin_cos();
        let (s, c) = (rounded(p[11] * s, tables), rounded(p[11] * c, tables));
        let (a, b) = if p[5] == 1.0 { (2 * i, 2 * i + 1) } else { (i, i + pairs) };
        for head in x.chunks_mut(p[2] as usize) {
            let block = &mut head[p[3] as usize..];
            let (x0, x1) = (block[a], block[b]);
            block[a] = rounded(x0.mul_add(c, -x1 * s), bits);
            block[b] = rounded(x0.mul_add(s, x1 * c), bits);
        }
    }
    if p[12] == 3.0 && position == 200 {
        x[0] = f32::NAN;
    }
    if p[12] == 4.0 {
        x[x.len() - 1] = 5.0;
    }
}

fn main() {
    let p: Vec<f32> = std::env::args().skip(1).map(|it| it.parse().unwrap()).collect();
    if let Err(why) = run(p[0] as usize, &mut |x, _, position| rope(&p, x, position)) {
        eprintln!("{why}");
        std::process::exit(1);
    }
}
