package bootimage

import (
	"debug/elf"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// script builds an x86-64 program that only makes system calls. It is a loop
// over a table of them, so that assembling one needs no compiler.
type script struct {
	// data is what follows the headers in the file, and in memory.
	data []byte
}

// call is an entry of the table. The loop goes on at one of the last two.
type call struct {
	Number       uint64
	Args         [5]uint64
	IfOK, IfFail uint64
}

// loop is the whole of the machine code, but for the instruction that points rbx to the first call.
var loop = []byte{
	0x48, 0x8b, 0x03, // mov rax, [rbx]
	0x48, 0x8b, 0x7b, 8, // mov rdi, [rbx+8]
	0x48, 0x8b, 0x73, 16, // mov rsi, [rbx+16]
	0x48, 0x8b, 0x53, 24, // mov rdx, [rbx+24]
	0x4c, 0x8b, 0x53, 32, // mov r10, [rbx+32]
	0x4c, 0x8b, 0x43, 40, // mov r8, [rbx+40]
	0x0f, 0x05, // syscall
	0x48, 0x85, 0xc0, // test rax, rax
	0x48, 0x8b, 0x4b, 48, // mov rcx, [rbx+48]
	0x48, 0x0f, 0x48, 0x4b, 56, // cmovs rcx, [rbx+56]
	0x48, 0x89, 0xcb, // mov rbx, rcx
	0xeb, 256 - 42, // jmp to the first of these 42 bytes
}

// The numbers of x86-64's system calls, whatever this program is built for.
const (
	sysWrite      = 1
	sysIoctl      = 16
	sysExecve     = 59
	sysExit       = 60
	sysChdir      = 80
	sysMkdir      = 83
	sysChroot     = 161
	sysMount      = 165
	sysReboot     = 169
	sysInitModule = 175
)

const (
	loadAddress = 1 << 22
	headersSize = 64 + 56 // the file's, and one segment's
)

// bytes places data in the program, and returns its address.
func (s *script) bytes(data []byte) uint64 {
	s.data = append(s.data, make([]byte, -len(s.data)&7)...)
	address := uint64(loadAddress + headersSize + len(s.data))
	s.data = append(s.data, data...)
	return address
}

func (s *script) text(text string) uint64 { return s.bytes(append([]byte(text), 0)) }

// call adds one, and returns its address. A script is so written from its end to its start.
func (s *script) call(ifOK, ifFail, number uint64, args ...uint64) uint64 {
	c := call{Number: number, IfOK: ifOK, IfFail: ifFail}
	copy(c.Args[:], args)
	encoded, _ := binary.Append(nil, binary.LittleEndian, &c) // it has a fixed size
	return s.bytes(encoded)
}

func (s *script) exit(status uint64) uint64 { return s.call(0, 0, sysExit, status) }

// fail prints a line, waits until the console has sent it, and exits.
func (s *script) fail(line string) uint64 {
	next := s.exit(1)
	next = s.call(next, next, sysIoctl, 2, unix.TCSBRK, 1)
	return s.call(next, next, sysWrite, 2, s.text(line+"\n"), uint64(len(line)+1))
}

// program is the executable file that begins with the call at start.
func (s *script) program(start uint64) []byte {
	const movEBX = 0xbb
	entry := s.bytes(append(binary.LittleEndian.AppendUint32([]byte{movEBX}, uint32(start)), loop...))
	size := uint64(headersSize + len(s.data))
	header := elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
		Entry: entry, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
	}
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: loadAddress, Filesz: size, Memsz: size, Align: 4096}
	file, _ := binary.Append(nil, binary.LittleEndian, &header) // both have a fixed size
	file, _ = binary.Append(file, binary.LittleEndian, &segment)
	return append(file, s.data...)
}
