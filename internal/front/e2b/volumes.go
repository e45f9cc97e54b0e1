package e2b

import (
	"net/http"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
)

type volumeView struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Token    string `json:"token,omitempty"`
}

func (s *Server) createVolume(c *call, body volumeView) error {
	v, err := c.account.AddVolume(body.Name, c.key.Quota.VolumeStorage)
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusCreated, volumeView{v.ID, v.Name, v.Token})
}

func (s *Server) listVolumes(c *call) error {
	all, err := c.account.Volumes()
	if err != nil {
		return err
	}
	views := []volumeView{}
	for _, v := range all {
		views = append(views, volumeView{VolumeID: v.ID, Name: v.Name})
	}
	return reply(c.w, http.StatusOK, views)
}

func (s *Server) describeVolume(c *call) error {
	v, err := c.account.Volume(c.PathValue("volume"))
	if err != nil {
		return err
	}
	return reply(c.w, http.StatusOK, volumeView{v.ID, v.Name, v.Token})
}

func (s *Server) deleteVolume(c *call) error {
	return c.done(s.fleet.DeleteVolume(c.Context(), c.key, c.PathValue("volume")))
}

// volumeContent is asked for with the volume's token, and no key.
func (s *Server) volumeContent(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("volume")
	owner, err := s.fleet.Accounts().VolumeOwner(id, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	if err != nil {
		return err
	}
	if owner != "" {
		if key, err := s.fleet.KeyByID(r.Context(), owner); err == nil {
			r.Body = patientBody(w, r)
			return s.fleet.Account(key).Content(id, key.Quota.VolumeStorage).Serve(w, r, r.PathValue("resource"))
		}
	}
	return refusal.New(http.StatusUnauthorized, "the volume's token is missing or wrong, or the volume has been deleted")
}
