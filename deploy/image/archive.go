package main

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// writeArchive writes an OCI layout as one tar file.
func writeArchive(path string, tag name.Tag, image v1.Image) (err error) {
	self, selfErr := partial.Descriptor(image)
	manifest, manifestErr := image.RawManifest()
	config, configErr := partial.ConfigLayer(image)
	blobs, err := image.Layers()
	if err = errors.Join(err, selfErr, manifestErr, configErr); err != nil {
		return err
	}
	self.Annotations = map[string]string{"io.containerd.image.name": tag.String(), "org.opencontainers.image.ref.name": tag.TagStr()}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{*self}})
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	err = errors.Join(
		writeFile(archive, "oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)),
		writeFile(archive, "index.json", 0o644, index),
		writeFile(archive, blobPath(self.Digest), 0o644, manifest))
	for _, blob := range append(blobs, config) {
		if err == nil {
			err = writeBlob(archive, blob)
		}
	}
	return errors.Join(err, archive.Close(), file.Close())
}

func blobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

func writeBlob(archive *tar.Writer, blob v1.Layer) error {
	about, err := partial.Descriptor(blob)
	if err != nil {
		return err
	}
	stored, err := blob.Compressed()
	if err != nil {
		return err
	}
	defer stored.Close()
	if err := archive.WriteHeader(&tar.Header{Name: blobPath(about.Digest), Mode: 0o644, Size: about.Size}); err != nil {
		return err
	}
	_, err = io.Copy(archive, stored)
	return err
}

func writeFile(archive *tar.Writer, name string, mode int64, data []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(data))}); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}
