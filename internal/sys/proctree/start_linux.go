package proctree

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// start starts cmd, perhaps in a process group of its own. The channel is closed when its process has ended.
func start(cmd *exec.Cmd, ownGroup bool) (exited <-chan struct{}, wait func() error, err error) {
	var attr syscall.SysProcAttr
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	attr.Setpgid = attr.Setpgid || ownGroup && !attr.Setsid // a session is a group already
	attr.Pdeathsig = cmp.Or(attr.Pdeathsig, syscall.SIGKILL)
	cmd.SysProcAttr = &attr

	stdout, stderr := cmd.Stdout, cmd.Stderr
	defer func() { cmd.Stdout, cmd.Stderr = stdout, stderr }()
	var out outputs
	if err := out.connect(cmd); err != nil {
		return nil, nil, errors.Join(err, out.finish())
	}

	lastKill(0) // so that earlier kills are not taken for this command's
	started := make(chan error)
	ended := make(chan struct{})
	waited := make(chan error, 1)
	go func() {
		// The kernel sends Pdeathsig when the thread that started the command ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err != nil {
			return
		}
		awaitExit(cmd.Process.Pid)
		// Wait may block on input that a leftover holds open, so the exit is announced without it.
		// But it usually returns at once, and a group whose leader has been reaped is quickly seen to be empty.
		announce := time.AfterFunc(5*time.Millisecond, func() { close(ended) })
		waited <- cmd.Wait()
		if announce.Stop() {
			close(ended)
		}
	}()
	if err := <-started; err != nil {
		_ = out.finish() // nothing was written
		return nil, nil, err
	}
	return ended, func() error { return cmp.Or(<-waited, out.finish()) }, nil
}

// awaitExit waits for a child to end, and does not reap it.
func awaitExit(pid int) {
	for {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// outputs are the pipes to those of a command's writers that are not files. Package exec would make them too. But it
// either waits for a daemon that keeps one open, or gives up after WaitDelay and drops what a slow writer has not taken.
type outputs []*output

type output struct {
	r, w      *os.File
	finishing atomic.Bool
	copied    chan error
}

func (all *outputs) connect(cmd *exec.Cmd) (err error) {
	same := cmd.Stdout != nil && reflect.ValueOf(cmd.Stdout).Comparable() && cmd.Stdout == cmd.Stderr
	cmd.Stdout, err = all.pipeTo(cmd.Stdout)
	if same || err != nil {
		cmd.Stderr = cmd.Stdout
		return err
	}
	cmd.Stderr, err = all.pipeTo(cmd.Stderr)
	return err
}

func (all *outputs) pipeTo(dst io.Writer) (io.Writer, error) {
	if _, isFile := dst.(*os.File); isFile || dst == nil {
		return dst, nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o := &output{r: r, w: w, copied: make(chan error, 1)}
	*all = append(*all, o)
	go func() { o.copied <- o.copyTo(dst) }()
	return w, nil
}

func (o *output) copyTo(dst io.Writer) error {
	defer o.r.Close()
	_, err := io.Copy(dst, o.r)
	if !o.finishing.Load() || !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	// The tree has gone, so the rest of its output is in the pipe.
	unread, err := unix.IoctlGetUint32(int(o.r.Fd()), unix.TIOCINQ)
	if err != nil {
		return err
	}
	if err := o.r.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	_, err = io.CopyN(dst, o.r, int64(unread))
	return err
}

// finish returns once all that has been written so far is copied.
func (all outputs) finish() (err error) {
	for _, o := range all {
		o.finishing.Store(true)
		_ = o.r.SetReadDeadline(time.Now()) // it fails only if the copying has ended
		err = cmp.Or(err, <-o.copied)
		o.w.Close()
	}
	return err
}
