@echo off
rem As scripts/demo, for Windows. It uses %PYTHON%, or else the py launcher, or else python.
setlocal
if not defined PYTHON py -3 -c "" >nul 2>&1 && set PYTHON=py
if not defined PYTHON set PYTHON=python
"%PYTHON%" "%~dp0start.py" demo %*
