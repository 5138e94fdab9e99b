// A Go function as a command. It needs Go 1.23. From this folder:
//
//	ropecheck run --model qwen3-8b --contract rounding \
//		--port "cmd:go run rope.go {requests} {replies}"
package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// The function under test: it rotates the heads of one token in place.
func rope(x []float32, position int64, headDim, rotaryDim int, theta float64) {
	pairs := rotaryDim / 2
	for i := range pairs {
		sin, cos := math.Sincos(float64(position) * math.Pow(theta, -float64(i)/float64(pairs)))
		s, c := float32(sin), float32(cos)
		for at := i; at < len(x); at += headDim {
			x[at], x[at+pairs] = x[at]*c-x[at+pairs]*s, x[at]*s+x[at+pairs]*c
		}
	}
}

// A call must have the first of these, and none of the second.
const plain = "dtype=float32 positions=int64 pairing=half output_pairing=half rotary_offset=0 direction=1"

var extras = regexp.MustCompile(` (scaling|axes|exponents|op|norm|query_scale|tables)[.=]`)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	requests := bufio.NewReader(must(os.Open(os.Args[1])))
	replies := must(os.OpenFile(os.Args[2], os.O_WRONLY, 0))
	for {
		line, err := requests.ReadString('\n')
		if err != nil {
			return
		}
		call := map[string]string{}
		for _, word := range strings.Fields(line) {
			key, value, _ := strings.Cut(word, "=")
			call[key] = value
		}
		count := func(key string) int { return must(strconv.Atoi(call[key])) }
		data := make([]byte, count("bytes"))
		must(io.ReadFull(requests, data))
		supported := !extras.MatchString(line)
		for _, word := range strings.Fields(plain) {
			key, value, _ := strings.Cut(word, "=")
			supported = supported && call[key] == value
		}
		if !supported {
			must(replies.WriteString("unsupported only unscaled halves in float32\n"))
			continue
		}
		positions := make([]int64, count("tokens"))
		data = data[must(binary.Decode(data, binary.LittleEndian, positions)):]
		values := make([]float32, len(data)/4)
		must(binary.Decode(data, binary.LittleEndian, values))
		x, width, theta := values, count("head_dim"), must(strconv.ParseFloat(call["theta"], 64))
		for _, heads := range []int{count("q_heads"), count("kv_heads")} {
			for _, position := range positions {
				rope(x[:heads*width], position, width, count("rotary_dim"), theta)
				x = x[heads*width:]
			}
		}
		must(replies.Write(must(binary.Append([]byte("ok\n"), binary.LittleEndian, values))))
	}
}
