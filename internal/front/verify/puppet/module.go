// Package puppet is the prober for `isolation: wasm`. It assembles a small
// module that makes whatever WASI call it is told to, and drives that from the
// host, so Glassroom ships no module and needs no compiler for one.
package puppet

import (
	"encoding/binary"
	"slices"
)

// call is a function that the module can be told to make: one of wasiCalls, or
// one of its own, which follow them.
type call uint64

const (
	fdRead call = iota
	fdWrite
	fdPread
	fdClose
	fdSync
	pathOpen
	pathUnlink
	pathRename
	pathLink
	pathSymlink
	environSizes
	environGet
	pollOneoff
	sockAccept
	sockSend
	procExit

	growAndTouch // pages; gives 0, or 1 if it was refused
	churn        // turns of a loop
)

// wasiCalls gives each import's parameters: i is 32 bits, and I is 64.
var wasiCalls = [...]struct{ name, parameters string }{
	fdRead: {"fd_read", "iiii"}, fdWrite: {"fd_write", "iiii"}, fdPread: {"fd_pread", "iiiIi"}, fdClose: {"fd_close", "i"},
	fdSync: {"fd_sync", "i"}, pathOpen: {"path_open", "iiiiiIIii"}, pathUnlink: {"path_unlink_file", "iii"},
	pathRename: {"path_rename", "iiiiii"}, pathLink: {"path_link", "iiiiiii"}, pathSymlink: {"path_symlink", "iiiii"},
	environSizes: {"environ_sizes_get", "ii"}, environGet: {"environ_get", "ii"}, pollOneoff: {"poll_oneoff", "iiii"},
	sockAccept: {"sock_accept", "iii"}, sockSend: {"sock_send", "iiiii"}, procExit: {"proc_exit", "i"},
}

// order is what the module reads from stdin. In bytes follow it, and go to
// dataAt. The answer is the call's result as 8 bytes, Out bytes from dataAt,
// and a newline, which makes a guard on the output let go of it.
type order struct {
	Call    call
	In, Out uint64
	Args    [9]uint64
}

// The module's memory.
const (
	vectorAt  = 0 // a buffer's address and size, and then how much of it was moved
	orderAt   = 16
	inAt      = orderAt + 8
	outAt     = orderAt + 16
	argsAt    = orderAt + 24
	resultAt  = argsAt + 9*8
	dataAt    = resultAt + 8
	pageSize  = 64 << 10
	startSize = 2 << 20
)

// Of the binary format.
const (
	i32, i64, noType, funcType                                   = 0x7f, 0x7e, 0x40, 0x60
	opLoop, opIf, opElse, opEnd, opBr, opBrIf, opReturn, opCall  = 0x03, 0x04, 0x05, 0x0b, 0x0c, 0x0d, 0x0f, 0x10
	opGet, opSet, opTee                                          = 0x20, 0x21, 0x22
	opLoad, opLoad64, opStore, opStore64, opStore8               = 0x28, 0x29, 0x36, 0x37, 0x3a
	opGrow, opConst, opConst64                                   = 0x40, 0x41, 0x42
	opIsZero, opEqual, opAdd, opSub, opMul, opOr                 = 0x45, 0x46, 0x6a, 0x6b, 0x6c, 0x72
	opOr64, opXor64, opShl64, opShr64                            = 0x84, 0x85, 0x86, 0x88
	typeSection, importSection, functionSection                  = 1, 2, 3
	memorySection, exportSection, codeSection, opWide, opFillMem = 5, 7, 10, 0xfc, 11
)

type code = []byte

var join = slices.Concat[code]

func sized(body code) code { return append(binary.AppendUvarint(nil, uint64(len(body))), body...) }

func list(items ...code) code {
	return append(binary.AppendUvarint(nil, uint64(len(items))), join(items...)...)
}

// number pushes a constant that is not negative.
func number(n int) code {
	out := code{opConst}
	for ; n >= 0x40; n >>= 7 {
		out = append(out, byte(n)|0x80)
	}
	return append(out, byte(n))
}

func load(at int) code              { return append(number(at), opLoad, 0, 0) }
func store(at int, value code) code { return join(number(at), value, code{opStore, 0, 0}) }
func when(test, then code) code     { return join(test, code{opIf, noType}, then, code{opEnd}) }

// move is the body of a function (address, size) that reads or writes all of a
// buffer. If the stream has ended, the module exits.
func move(how call, fd int) code {
	moved := load(vectorAt + 8)
	return join(code{0, opLoop, noType},
		when(code{opGet, 1, opIsZero}, code{opReturn}),
		store(vectorAt, code{opGet, 0}), store(vectorAt+4, code{opGet, 1}),
		when(join(number(fd), number(vectorAt), number(1), number(vectorAt+8), code{opCall, byte(how)}, moved, code{opIsZero, opOr}),
			join(number(0), code{opCall, byte(procExit)})),
		code{opGet, 0}, moved, code{opAdd, opSet, 0, opGet, 1}, moved, code{opSub, opSet, 1, opBr, 0, opEnd, opEnd})
}

// serveLoop is the body of _start, whose locals are a count and a 64-bit state.
func serveLoop(receive, send byte) code {
	onCall := func(c call, then code) code { return when(join(load(orderAt), number(int(c)), code{opEqual}), then) }
	body := join(code{2, 1, i32, 1, i64, opLoop, noType},
		number(orderAt), number(resultAt-orderAt), code{opCall, receive},
		number(dataAt), load(inAt), code{opCall, receive}, store(resultAt, number(0)))
	for c, imported := range wasiCalls {
		var calling code
		for i, kind := range imported.parameters {
			calling = join(calling, number(argsAt+8*i), code{map[rune]byte{'i': opLoad, 'I': opLoad64}[kind], 0, 0})
		}
		if calling = append(calling, opCall, byte(c)); call(c) != procExit {
			calling = store(resultAt, calling)
		}
		body = join(body, onCall(call(c), calling))
	}
	inBytes := join(number(pageSize), code{opMul})
	shifted := func(op, by byte) code { return code{opGet, 1, opGet, 1, opConst64, by, op, opXor64, opSet, 1} }
	return join(body,
		// memory.grow gives the old size, or -1.
		onCall(growAndTouch, join(load(argsAt), code{opGrow, 0, opTee, 0}, number(1), code{opAdd, opIf, noType, opGet, 0},
			inBytes, number(1), load(argsAt), inBytes, code{opWide, opFillMem, 0, opElse}, store(resultAt, number(1)), code{opEnd})),
		onCall(churn, join(load(argsAt), code{opSet, 0, opGet, 1, opConst64, 1, opOr64, opSet, 1, opLoop, noType},
			shifted(opShl64, 13), shifted(opShr64, 7), code{opGet, 0}, number(1), code{opSub, opTee, 0, opBrIf, 0, opEnd},
			number(dataAt), code{opGet, 1, opStore64, 0, 0})),
		number(dataAt), load(outAt), code{opAdd}, number('\n'), code{opStore8, 0, 0},
		number(resultAt), load(outAt), number(8+1), code{opAdd, opCall, send, opBr, 0, opEnd, opEnd})
}

// Module returns the module. With no input it exits at once, with status 0.
func Module() []byte {
	var types, imports []code
	for c, imported := range wasiCalls {
		var parameters code
		for _, kind := range imported.parameters {
			parameters = append(parameters, map[rune]byte{'i': i32, 'I': i64}[kind])
		}
		results := code{i32}
		if call(c) == procExit {
			results = nil
		}
		types = append(types, join(code{funcType}, sized(parameters), sized(results)))
		imports = append(imports, join(sized(code("wasi_snapshot_preview1")), sized(code(imported.name)), code{0, byte(c)}))
	}
	// The module's own types and functions are numbered after the imported ones.
	const first = byte(len(wasiCalls))
	const receive, send, start = first, first + 1, first + 2
	section := func(id byte, items ...code) code { return append(code{id}, sized(list(items...))...) }
	return join(code("\x00asm\x01\x00\x00\x00"),
		section(typeSection, append(types, code{funcType, 2, i32, i32, 0}, code{funcType, 0, 0})...),
		section(importSection, imports...),
		section(functionSection, code{first}, code{first}, code{first + 1}),
		section(memorySection, code{0, startSize / pageSize}),
		section(exportSection, append(sized(code("memory")), 2, 0), append(sized(code("_start")), 0, start)),
		section(codeSection, sized(move(fdRead, 0)), sized(move(fdWrite, 1)), sized(serveLoop(receive, send))))
}
