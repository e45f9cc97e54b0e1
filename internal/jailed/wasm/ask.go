package wasm

import (
	"io"
	"os"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// ask has the host bring its overlays up to date, before a name is resolved.
func (v *view) ask(name string, use wall.Use, follow bool) wasi.Errno {
	if v.questions == nil || len(name) >= unix.PathMax {
		return 0
	}
	question := append([]byte{byte(use), 0, '/'}, name...)
	if follow {
		question[1] = 1
	}
	var answer [1]byte
	_, err := v.questions.Write(question)
	if err == nil {
		_, err = io.ReadFull(v.questions, answer[:])
	}
	if err != nil {
		os.Exit(1)
	}
	if answer[0] == 0 {
		return 0
	}
	return wasi.UnwrapOSError(unix.Errno(answer[0]))
}
