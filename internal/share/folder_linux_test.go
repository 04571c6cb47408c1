package share

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A stepped member has a real folder but no goroutine: it is as if stopped, except while a test calls round.
type stepped struct {
	protocol
	pot
	folder   *folder
	warnings []string
}

func joinStepped(t *testing.T, dir string, want int64) *stepped {
	t.Helper()
	s := &stepped{}
	s.pot.usage = Usage{Total: 100, Want: want}
	s.folder = &folder{path: dir, onRing: func() {}, warn: func(err error) { s.warnings = append(s.warnings, err.Error()) }}
	s.protocol = protocol{store: s.folder, holder: &s.pot, now: time.Now}
	if err := s.write(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.folder.close)
	s.self.ID = s.folder.id
	s.round()
	return s
}

func (s *stepped) path() string { return filepath.Join(s.folder.path, recordName(s.folder.id)) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAHoldersFileThatCannotBeReadCausesNoOverdraft(t *testing.T) {
	overwrite := func(text string) func(string) error {
		return func(path string) error { return os.WriteFile(path, []byte(text), 0o600) }
	}
	for name, c := range map[string]struct {
		harm    func(path string) error
		message string
	}{
		"damaged":        {overwrite("rubbish"), "damaged"},
		"emptied":        {overwrite(""), "damaged"},
		"later version":  {overwrite("headroom-share 2\n"), "a later Headroom, which writes version 2"},
		"deleted":        {os.Remove, "deleted, but its member still runs"},
		"folder deleted": {func(path string) error { return os.RemoveAll(filepath.Dir(path)) }, "deleted, but its member still runs"},
		"replaced":       {func(path string) error { return errors.Join(os.Remove(path), overwrite("x")(path)) }, "deleted"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "shared")
			holder := joinStepped(t, dir, 80)
			must(t, c.harm(holder.path()))
			newcomer := joinStepped(t, dir, 20)
			for range 10 {
				newcomer.poll()
			}
			err := newcomer.lastingFailure()
			if newcomer.pot.usage.Held > 0 || err == nil || !strings.Contains(err.Error(), c.message) || !strings.Contains(err.Error(), holder.path()) {
				t.Fatalf("the newcomer holds %d, and says %v", newcomer.pot.usage.Held, err)
			}

			holder.round()
			newcomer.poll()
			if len(holder.warnings) != 1 || newcomer.pot.usage.Held != 20 || newcomer.lastingFailure() != nil {
				t.Errorf("after the holder's next round, which warned %q, the newcomer holds %d", holder.warnings, newcomer.pot.usage.Held)
			}
			if third := joinStepped(t, dir, 1); third.pot.usage.Held > 0 {
				t.Error("a third member was let into a full budget")
			}
		})
	}
}

func TestFoldersOfOneParentAreSeparateBudgets(t *testing.T) {
	parent := t.TempDir()
	for _, name := range []string{"a", "b", "a/" + innerName} {
		if s := joinStepped(t, filepath.Join(parent, name), 100); s.pot.usage.Held != 100 {
			t.Errorf("%s: got nothing: %v", name, s.failure)
		}
	}
}

func TestAMemberThatCannotWriteTakesNothing(t *testing.T) {
	s := joinStepped(t, t.TempDir(), 0)
	readOnly, err := os.Open(s.path())
	must(t, err)
	s.folder.file.Close()
	s.folder.file = readOnly
	s.pot.usage.Want = 10
	for range 10 {
		s.round()
	}
	if s.pot.usage.Held > 0 || s.lastingFailure() == nil {
		t.Errorf("it holds %d, and says %v", s.pot.usage.Held, s.lastingFailure())
	}
}

func TestDeadMembersFilesAreRemovedAndOthersLeft(t *testing.T) {
	dir := t.TempDir()
	joinStepped(t, dir, 100).folder.close()
	for _, name := range []string{"0000000a.new", "notes.member"} {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	s := joinStepped(t, dir, 100)
	s.folder.remove()
	left, err := os.ReadDir(dir)
	if s.pot.usage.Held != 100 || err != nil || len(left) != 1 || left[0].Name() != "notes.member" {
		t.Errorf("it holds %d, and the folder has %v, %v", s.pot.usage.Held, left, err)
	}
}

func TestLinksInTheFolderAreNotFollowed(t *testing.T) {
	dir := t.TempDir()
	target := filepath.Join(t.TempDir(), "precious")
	must(t, os.WriteFile(target, []byte("precious"), 0o600))
	s := joinStepped(t, dir, 0)
	must(t, os.Remove(s.path()))
	for _, name := range []string{recordName(s.folder.id), s.folder.id.String() + newSuffix, recordName(1), bellName(1)} {
		must(t, os.Symlink(target, filepath.Join(dir, name)))
	}
	must(t, os.Link(target, filepath.Join(dir, bellName(2))))
	s.pot.usage.Want = 10
	s.round()
	s.folder.ring(1)
	s.folder.ring(2)
	if text, err := os.ReadFile(target); string(text) != "precious" || err != nil || s.pot.usage.Held != 10 {
		t.Errorf("the target has %q, %v; the member holds %d, %v", text, err, s.pot.usage.Held, s.failure)
	}
}

func TestTheDefaultFolderMustBePrivate(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	_, err := Prepare(DefaultDir())
	must(t, err)
	must(t, os.Chmod(DefaultDir(), 0o770))
	_, openErr := Prepare(DefaultDir())
	must(t, os.Remove(DefaultDir()))
	must(t, os.Symlink(t.TempDir(), DefaultDir()))
	_, linkErr := Prepare(DefaultDir())
	for _, err := range []error{openErr, linkErr} {
		if err == nil || !strings.Contains(err.Error(), "not private") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAMemberInsideAMemberDoesNotWaitForItsAncestors(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a:b")
	for depth := range 3 {
		p := joinPot(t, dir, true)
		p.ask(100)
		<-p.granted
		name, value, _ := strings.Cut(p.member.ChildVariable(), "=")
		t.Setenv(name, value)
		if got := strings.Count(p.member.View().Dir, "/"+innerName); got != depth {
			t.Errorf("at depth %d it joined %s", depth, p.member.View().Dir)
		}
	}
}

func TestAKilledMembersShareStaysUntilItsChildHasGone(t *testing.T) {
	dir := t.TempDir()
	parent := joinStepped(t, dir, 100)
	lock, err := parent.folder.copyLock()
	must(t, err)
	if _, err := lock.WriteString("x"); !errors.Is(err, unix.EBADF) {
		t.Errorf("writing through the lock gave %v", err)
	}
	child := exec.Command("sleep", "60")
	child.ExtraFiles = []*os.File{lock}
	must(t, child.Start())
	lock.Close()
	parent.folder.close()

	waiter := joinStepped(t, dir, 10)
	heldEarly := waiter.pot.usage.Held
	must(t, child.Process.Kill())
	_ = child.Wait()
	waiter.poll()
	if heldEarly != 0 || waiter.pot.usage.Held != 10 {
		t.Errorf("the waiter held %d while the child ran, and %d after", heldEarly, waiter.pot.usage.Held)
	}
}

func TestLookShowsHoldersThenTheLine(t *testing.T) {
	dir := t.TempDir()
	for _, n := range []int64{70, 90, 40} {
		joinStepped(t, dir, n)
	}
	v, err := Look(dir)
	must(t, err)
	rows := v.Rows(time.Now())
	if len(rows) != 3 || rows[0].HeldBytes != 70 || rows[1].WantedBytes != 90 || rows[2].WantedBytes != 40 {
		t.Errorf("got %+v", rows)
	}
}

type fixedHost struct{ room, resident int64 }

func (h fixedHost) Room() int64     { return h.room }
func (h fixedHost) Resident() int64 { return h.resident }

func TestWhatMembersWerePromisedCountsAgainstTheHostsRoom(t *testing.T) {
	dir := t.TempDir()
	holder, waiter := joinStepped(t, dir, 40), joinStepped(t, dir, 0)
	waiter.pot.usage.Want = 30
	for _, step := range []struct{ room, resident, want int64 }{
		{room: 60, resident: 0, want: 0},
		{room: 20, resident: 40, want: 0},
		{room: 30, resident: 40, want: 30},
	} {
		holder.host = fixedHost{step.room, step.resident}
		holder.poll()
		waiter.host = fixedHost{room: step.room}
		waiter.round()
		if waiter.pot.usage.Held != step.want {
			t.Errorf("%+v: the waiter holds %d", step, waiter.pot.usage.Held)
		}
	}
}
