package screen

import (
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"
)

// This file is the little of the X11 protocol that a picture takes. The server is hostile,
// which the libraries for X do not allow for: they allocate whatever a reply's length says.

// maxPixels bounds a picture's memory, at four bytes each. A 4K screen is within it.
const maxPixels = 4096 * 2304

// maxEvents bounds what may come before a reply. A server sends a few to every client, as when the keymap changes.
const maxEvents = 4096

var errFormat = errors.New("the sandbox's screen cannot be shown")

// order is the one that we ask the server to speak.
var order = binary.LittleEndian

// The protocol's numbers.
const (
	opQueryPointer = 38
	opGetImage     = 73
	formatZPixmap  = 2
	packetError    = 0
	packetReply    = 1
	setupSuccess   = 1
)

type setupRequest struct {
	Order, _     uint8
	Major, Minor uint16
	_            [6]byte // no authorisation
}

type setupHeader struct {
	Status uint8
	_      [5]byte
	Words  uint16
}

// setupBody is followed by the vendor's name, the formats of eight bytes each, and the screens.
type setupBody struct {
	_                [16]byte
	VendorLength, _  uint16
	Screens, Formats uint8
	BigEndianImages  bool
	_                [9]byte
}

type setupScreen struct {
	Root          uint32
	_             [16]byte
	Width, Height uint16
	_             [14]byte
	Depth, _      uint8
}

type pointerRequest struct {
	Op, _  uint8
	Words  uint16
	Window uint32
}

type imageRequest struct {
	Op, Format          uint8
	Words               uint16
	Drawable            uint32
	X, Y, Width, Height uint16
	Planes              uint32
}

// packet is an event, an error, or the start of a reply. X and Y are those of a reply about the pointer.
type packet struct {
	Type  uint8
	_     [3]byte
	Words uint32
	_     [8]byte
	X, Y  int16
	_     [12]byte
}

// display is a connection to an X server, and its first screen.
type display struct {
	conn io.ReadWriter
	root uint32
	size image.Point
}

func open(conn io.ReadWriter) (*display, error) {
	if err := binary.Write(conn, order, setupRequest{Order: 'l', Major: 11}); err != nil {
		return nil, err
	}
	var header setupHeader
	if err := binary.Read(conn, order, &header); err != nil {
		return nil, err
	}
	if header.Status != setupSuccess {
		return nil, ErrNone // it wants a cookie, as under xvfb-run
	}
	setup := make([]byte, 4*int(header.Words))
	if _, err := io.ReadFull(conn, setup); err != nil {
		return nil, err
	}
	var body setupBody
	read, err := binary.Decode(setup, order, &body)
	if err != nil {
		return nil, err
	}
	screensAt := read + (int(body.VendorLength)+3)&^3 + 8*int(body.Formats)
	var screen setupScreen
	if _, err := binary.Decode(setup[min(screensAt, len(setup)):], order, &screen); err != nil {
		return nil, err
	}
	size := image.Pt(int(screen.Width), int(screen.Height))
	if pixels := size.X * size.Y; pixels == 0 || pixels > maxPixels {
		return nil, fmt.Errorf("%w: it has %d by %d pixels; use at most 4096 by 2304", errFormat, size.X, size.Y)
	}
	if screen.Depth != 24 || body.BigEndianImages {
		return nil, fmt.Errorf("%w: start its X server with 24 bits of colour", errFormat)
	}
	return &display{conn: conn, root: screen.Root, size: size}, nil
}

func (d *display) capture() (*image.RGBA, error) {
	pointer, err := ask(d.conn, pointerRequest{Op: opQueryPointer, Words: 2, Window: d.root}, 0)
	if err != nil {
		return nil, err
	}
	request := imageRequest{
		Op: opGetImage, Format: formatZPixmap, Words: 5, Drawable: d.root,
		Width: uint16(d.size.X), Height: uint16(d.size.Y), Planes: 0xffffff,
	}
	if _, err := ask(d.conn, request, d.size.X*d.size.Y); err != nil {
		return nil, err
	}
	picture := image.NewRGBA(image.Rectangle{Max: d.size})
	if _, err := io.ReadFull(d.conn, picture.Pix); err != nil {
		return nil, err
	}
	// Each pixel comes as blue, green, red and a spare byte.
	for pixel := picture.Pix; len(pixel) > 0; pixel = pixel[4:] {
		pixel[0], pixel[2], pixel[3] = pixel[2], pixel[0], 0xff
	}
	drawPointer(picture, image.Pt(int(pointer.X), int(pointer.Y)))
	return picture, nil
}

// ask returns the start of the reply to a request, which must have so many words more.
func ask[R pointerRequest | imageRequest](conn io.ReadWriter, request R, words int) (reply packet, err error) {
	if err := binary.Write(conn, order, request); err != nil {
		return reply, err
	}
	for range maxEvents {
		if err := binary.Read(conn, order, &reply); err != nil {
			return reply, err
		}
		if reply.Type == packetReply && int(reply.Words) == words {
			return reply, nil
		}
		if reply.Type == packetReply || reply.Type == packetError {
			break
		}
	}
	return reply, fmt.Errorf("%w: its X server gave no picture", errFormat)
}
