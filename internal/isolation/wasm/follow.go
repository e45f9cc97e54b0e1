package wasm

import (
	"io"
	"os"

	wasi "github.com/tetratelabs/wazero/experimental/sys"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

// Only the host can bring an overlay in step with the folder beneath it, and knows what is
// hidden, so the jail asks before each call. A question is one packet: an overlay.Use, 1 if a link in the
// last place is followed, and the path. The answer is one byte: 0, or an errno.
const (
	questionHeader = 2
	maxQuestion    = questionHeader + 1 + unix.PathMax
)

// serveQuestions runs on the host until the jail is gone. What it reads is hostile.
func serveQuestions(socket io.ReadWriter, overlays *overlay.Set) error {
	question := make([]byte, maxQuestion)
	for {
		n, err := socket.Read(question)
		if err != nil || n < questionHeader {
			return nil //nolint:nilerr // the jail has ended, or is about to be
		}
		refusal, _, err := overlays.Before(overlay.Call{
			Use: overlay.Use(question[0]), Follow: question[1] == 1, Path: string(question[questionHeader:n]),
		})
		if err != nil {
			return err
		}
		if _, err := socket.Write([]byte{byte(refusal)}); err != nil {
			return nil //nolint:nilerr // likewise
		}
	}
}

// ask runs in the jail, before a name is resolved.
func (v *view) ask(name string, use overlay.Use, follow bool) wasi.Errno {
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
