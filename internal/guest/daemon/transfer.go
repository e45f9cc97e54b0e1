package daemon

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// transferBuffer is large, as each system call is costly under gVisor.
const transferBuffer = 256 << 10

func transfer(to io.Writer, from io.Reader) error {
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, transferBuffer))
	return err
}

// openPlain refuses what is no plain file: a pipe or a device might never end.
func openPlain(name string, flags int) (*os.File, fs.FileInfo, error) {
	notPlain := invalid("%s is a directory, or not a plain file", name)
	f, err := os.OpenFile(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o644)
	if errors.Is(err, unix.ENXIO) {
		return nil, nil, notPlain
	} else if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, nil, cmp.Or(err, notPlain)
	}
	return f, info, nil
}

func (d *daemon) download(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	who, err := d.userNamed(query.Get("username"))
	if err != nil {
		return err
	}
	f, info, err := openPlain(who.resolve(query.Get("path")), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	header := w.Header()
	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(info.Name())), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": info.Name()}))
	header.Set("Vary", "Accept-Encoding")
	switch {
	case r.Header.Get("Range") != "":
		http.ServeContent(w, r, "", info.ModTime(), f)
	case info.Size() == 0: // as the files of /proc claim to be
		err = transfer(w, f)
	case r.Header.Get("Accept-Encoding") == "gzip": // not the list that every client sends unasked
		header.Set("Content-Encoding", "gzip")
		packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		if err = transfer(packed, f); err == nil {
			err = packed.Close()
		}
	default:
		header.Set("Accept-Ranges", "bytes")
		header.Set("Content-Length", strconv.FormatInt(info.Size(), 10))
		err = transfer(w, io.LimitReader(f, info.Size()))
	}
	if err != nil {
		panic(http.ErrAbortHandler) // so that no client takes a part for the whole
	}
	return nil
}

// written is an item of an upload's reply.
type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload is one request's files.
type upload struct {
	*daemon
	who      *account
	metadata map[string]string
	written  []written
}

func (d *daemon) upload(w http.ResponseWriter, r *http.Request) (err error) {
	// A client that is still sending would see a broken connection, not the error.
	defer io.Copy(io.Discard, r.Body) //nolint:errcheck // the reply is decided
	query := r.URL.Query()
	u := &upload{daemon: d, metadata: map[string]string{}, written: []written{}}
	if u.who, err = d.userNamed(query.Get("username")); err != nil {
		return err
	}
	for header, values := range r.Header {
		if key, ok := strings.CutPrefix(strings.ToLower(header), "x-metadata-"); ok && key != "" {
			u.metadata[key] = values[0]
		}
	}
	var body io.Reader = r.Body
	switch coding := r.Header.Get("Content-Encoding"); coding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return badUpload(err)
		}
	default:
		return invalid("the upload's encoding is %q; use gzip or none", coding)
	}
	switch kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind {
	case "application/octet-stream":
		err = u.store(query.Get("path"), body)
	case "multipart/form-data":
		err = u.storeParts(query.Get("path"), multipart.NewReader(body, parameters["boundary"]))
	default:
		err = invalid("the upload's type is %q; use multipart/form-data or application/octet-stream", kind)
	}
	if err == nil {
		writeJSON(w, http.StatusOK, u.written)
	}
	return err
}

func badUpload(err error) error { return invalid("reading the upload: %v", err) }

// storeParts puts each part named file where its file name says. A path in the
// query, which a signature may cover, overrides that.
func (u *upload) storeParts(only string, parts *multipart.Reader) error {
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { // a wrapped one is a body that was cut short
			return nil
		} else if err != nil {
			return badUpload(err)
		}
		if part.FormName() != "file" {
			continue
		}
		if only != "" && len(u.written) > 0 {
			return invalid("an upload to one path takes one file")
		}
		// Part.FileName would drop the folders. Forms escape these three alone.
		_, parameters, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		name := strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r").Replace(parameters["filename"])
		if err := u.store(cmp.Or(only, name), part); err != nil {
			return err
		}
	}
}

func (u *upload) store(name string, content io.Reader) error {
	if name == "" {
		return invalid("the upload has no path; give one in the query, or as the part's file name")
	}
	name = u.who.resolve(name)
	if err := u.makeFolders(path.Dir(name), u.who); err != nil {
		return err
	}
	_, err := os.Stat(name)
	isNew := err != nil
	f, _, err := openPlain(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if isNew && u.isRoot {
		_ = f.Chown(u.who.uid, u.who.gid) // as in chown, but through any link
	}
	err = transfer(f, content)
	if _, ofFile := errors.AsType[*fs.PathError](err); err != nil && !ofFile {
		err = badUpload(err)
	}
	if err = cmp.Or(err, f.Close()); err == nil {
		err = setMetadata(name, u.metadata)
	}
	u.written = append(u.written, written{Name: path.Base(name), Type: "file", Path: name, Metadata: u.metadata})
	return err
}
