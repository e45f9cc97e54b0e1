// Package screen takes pictures of a live run's desktop. It runs on the host.
//
// It asks the sandbox's X server for raw pixels, and makes the PNG itself. So no image format from a sandbox is
// decoded or passed on, and a look starts no program, adds nothing to the record, and does not count as output.
package screen

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// patience is how long a sandbox may take over one picture.
const patience = 10 * time.Second

// ErrNone says that a run has no X server that takes clients.
var ErrNone = errors.New("no desktop is running")

// Size returns the width and the height of a run's screen.
func Size(ctx context.Context, run *store.Run) (size image.Point, err error) {
	err = withDisplay(ctx, run, func(d *display) error {
		size = d.size
		return nil
	})
	return size, err
}

// PNG returns a picture of a run's screen, with an arrow where the pointer is.
func PNG(ctx context.Context, run *store.Run) ([]byte, error) {
	var picture *image.RGBA
	err := withDisplay(ctx, run, func(d *display) (err error) {
		picture, err = d.capture()
		return err
	})
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	err = (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&encoded, picture)
	return encoded.Bytes(), err
}

func withDisplay(ctx context.Context, run *store.Run, use func(*display) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := run.Dial(ctx, control.SocketName)
	if err != nil {
		return ErrNone // the run is starting, or has ended
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if _, err := control.Ask(conn, &control.Request{Op: control.OpDialDisplay}); err != nil {
		return ErrNone // the reason is the sandbox's text, and is dropped
	}
	d, err := open(conn)
	if err == nil {
		err = use(d)
	}
	switch {
	case err == nil, errors.Is(err, ErrNone):
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("the sandbox's X server did not answer within %s", patience)
	case errors.Is(err, errFormat):
		return err
	}
	return errors.New("the sandbox's X server broke off; try again")
}

// arrow is the pointer, whose tip is at the top left. X leaves the real one out of a picture.
var arrow = []string{
	"o",
	"oo",
	"o#o",
	"o##o",
	"o###o",
	"o####o",
	"o#####o",
	"o######o",
	"o#######o",
	"o########o",
	"o#####ooooo",
	"o##o##o",
	"o#o o##o",
	"oo  o##o",
	"o    o##o",
	"     o##o",
	"      oo",
}

func drawPointer(picture *image.RGBA, at image.Point) {
	for y, row := range arrow {
		for x, dot := range row {
			switch dot {
			case 'o':
				picture.Set(at.X+x, at.Y+y, color.White)
			case '#':
				picture.Set(at.X+x, at.Y+y, color.Black)
			}
		}
	}
}
