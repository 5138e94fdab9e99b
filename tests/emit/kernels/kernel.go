// As kernel.c, with frequencies in float64 that are rounded once.
package main

import (
	"fmt"
	"math"
	"os"
	"strconv"
)

var p []float64

func rounded(value float32, bits float64) float32 {
	lost := uint32(24 - bits)
	return math.Float32frombits((math.Float32bits(value) + 1<<lost>>1) >> lost << lost)
}

func frequency(i int, position int64) float64 {
	kind, dim, theta, factor, original, a, b := p[1], p[4], p[6], p[7], p[8], p[9], p[10]
	at, length := float64(i), float64(position+1)
	if kind == 2 && length > original {
		theta *= math.Pow(factor*length/original-(factor-1), dim/(dim-2))
	}
	plain := math.Pow(theta, -2*at/dim)
	slow, w := plain/factor, 0.0
	if p[12] == 1 {
		slow = math.Pow(theta*factor, -2*at/dim)
	}
	switch {
	case kind == 1, kind == 6 && at < a:
		w = 1
	case kind == 3:
		w = (at - a) / (b - a)
	case kind == 4:
		w = (b - original*plain/(2*math.Pi)) / (b - a)
	case kind == 5 && length > original:
		return plain / p[14+i+int(dim)/2]
	case kind == 5:
		return plain / p[14+i]
	case kind == 6:
		return 0
	}
	w = math.Min(math.Max(w, 0), 1)
	return slow*w + plain*(1-w)
}

func rope(x []float32, heads int, position int64) {
	pairs, bits, tables := int(p[4])/2, p[13], p[13]
	if p[12] == 2 {
		tables = 11
	}
	for i := 0; i < pairs; i++ {
		sin, cos := math.Sincos(float64(float32(position) * float32(frequency(i, position))))
		c, s := rounded(float32(p[11]*cos), tables), rounded(float32(p[11]*sin), tables)
		a, b := i, i+pairs
		if p[5] == 1 {
			a, b = 2*i, 2*i+1
		}
		for head := 0; head < heads; head++ {
			block := x[head*int(p[2])+int(p[3]):]
			block[a], block[b] = rounded(block[a]*c-block[b]*s, bits), rounded(block[a]*s+block[b]*c, bits)
		}
	}
	if p[12] == 3 && position == 200 {
		x[0] = float32(math.NaN())
	}
	if p[12] == 4 {
		x[len(x)-1] = 5
	}
}

func main() {
	run := tests
	for _, argument := range os.Args[1:] {
		if number, err := strconv.ParseFloat(argument, 64); err == nil {
			p = append(p, number)
		} else {
			run = servers
		}
	}
	if err := run[int(p[0])](rope); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
