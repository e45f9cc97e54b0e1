package gofer

import (
	"errors"
	"fmt"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// HoldLayers calls edit while the file servers' jail keeps away from the layers. One that will not answer is ended.
func HoldLayers(files *jail.Process, edit func() error) error {
	order := func(word byte) error {
		defer time.AfterFunc(2*time.Minute, files.Kill).Stop()
		err := files.Send(word)
		if err == nil {
			_, err = files.RecvByte()
		}
		if err != nil {
			return fmt.Errorf("the file server did not answer: %w", err)
		}
		return nil
	}
	if err := order(setup.HoldFiles); err != nil {
		return err
	}
	return errors.Join(edit(), order(setup.ReleaseFiles))
}
