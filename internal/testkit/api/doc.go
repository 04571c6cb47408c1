// Package api holds the tests of the module's shape: its exported API and the direction of its imports.
package api
