package wasm

import (
	"io"

	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/overlay"
)

// serveQuestions runs on the host until the jail is gone. What it reads is hostile.
func serveQuestions(socket io.ReadWriter, overlays *overlay.Set) error {
	question := make([]byte, setup.MaxQuestion)
	for {
		n, err := socket.Read(question)
		if err != nil || n < setup.QuestionHeader {
			return nil //nolint:nilerr // the jail has ended, or is about to be
		}
		refusal, _, err := overlays.Before(overlay.Call{
			Use: wall.Use(question[0]), Follow: question[1] == 1, Path: string(question[setup.QuestionHeader:n]),
		})
		if err != nil {
			return err
		}
		if _, err := socket.Write([]byte{byte(refusal)}); err != nil {
			return nil //nolint:nilerr // likewise
		}
	}
}
