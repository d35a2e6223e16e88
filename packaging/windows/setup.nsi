; A per-user installer. The build defines BUNDLE, ICON, OUT, VERSION, COMPRESSOR and SIZE_KB.
Target amd64-unicode
SetCompressor /SOLID ${COMPRESSOR}
RequestExecutionLevel user
ManifestDPIAware true
AllowSkipFiles off

!include LogicLib.nsh
!include MUI2.nsh
!include WinVer.nsh

!define NAME "GGUF Tuner"
!define WINDOW "$INSTDIR\bin\gguf-tuner-window.exe"
!define CLASSES "Software\Classes"
!define FILE_TYPE "GGUFTuner.Model"
!define ENTRY "Software\Microsoft\Windows\CurrentVersion\Uninstall\gguf-tuner"
; Written first and deleted last, so that an interrupted installation can be repeated.
!define MARK "$INSTDIR\gguf-tuner.installed"

Name "${NAME}"
BrandingText "${NAME} ${VERSION}"
OutFile "${OUT}"
InstallDir "$LOCALAPPDATA\Programs\${NAME}"
InstallDirRegKey HKCU "${ENTRY}" InstallLocation
VIProductVersion "${VERSION}.0"
VIAddVersionKey ProductName "${NAME}"
VIAddVersionKey FileDescription "${NAME} Setup"
VIAddVersionKey FileVersion "${VERSION}"
VIAddVersionKey LegalCopyright "The GGUF Tuner authors"

!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_DIRECTORYPAGE_TEXT_TOP "${NAME} is installed for you alone, and needs no administrator. An older version is replaced. Your sessions are kept."
!define MUI_FINISHPAGE_RUN "${WINDOW}"
!define MUI_UNCONFIRMPAGE_TEXT_TOP "${NAME} will be removed. Your sessions stay in $LOCALAPPDATA\gguf-tuner."
!define MUI_PAGE_CUSTOMFUNCTION_LEAVE CheckFolder
!insertmacro MUI_PAGE_DIRECTORY
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE English

!macro Refuse WHY
  MessageBox MB_ICONSTOP "${WHY}" /SD IDOK
  Abort
!macroend

; A program that is running cannot be opened for writing.
!macro WaitUntilClosed PROGRAM
  ${DoWhile} ${FileExists} "${PROGRAM}"
    ClearErrors
    FileOpen $0 "${PROGRAM}" a
    ${IfNot} ${Errors}
      FileClose $0
      ${Break}
    ${EndIf}
    ${If} ${Cmd} `MessageBox MB_RETRYCANCEL|MB_ICONEXCLAMATION "${NAME} is running. Close it, then try again." /SD IDCANCEL IDCANCEL`
      Abort
    ${EndIf}
  ${Loop}
!macroend

!macro RequireClosed
  !insertmacro WaitUntilClosed "${WINDOW}"
  !insertmacro WaitUntilClosed "$INSTDIR\bin\gguf-tuner.exe"
!macroend

; Files that the user has put beside these stay.
!macro RemoveProgram
  RMDir /r "$INSTDIR\runtime"
  Delete "${WINDOW}"
  Delete "$INSTDIR\bin\gguf-tuner.exe"
  RMDir "$INSTDIR\bin"
!macroend

!macro EditPath VERB
  ClearErrors
  ExecWait '"$INSTDIR\runtime\pythonw.exe" "$INSTDIR\runtime\user_path.py" ${VERB} "$INSTDIR\bin"'
  ${If} ${Errors}
    MessageBox MB_ICONEXCLAMATION "Your PATH could not be changed. Please ${VERB} $INSTDIR\bin yourself." /SD IDOK
  ${EndIf}
  SendMessage ${HWND_BROADCAST} ${WM_SETTINGCHANGE} 0 "STR:Environment" /TIMEOUT=3000
!macroend

!macro AnnounceFileTypes
  System::Call 'shell32::SHChangeNotify(i 0x08000000, i 0, p 0, p 0)'
!macroend

Function .onInit
  ${IfNot} ${AtLeastWin10}
    !insertmacro Refuse "${NAME} needs Windows 10 or later."
  ${EndIf}
FunctionEnd

; Upgrading and uninstalling delete runtime\ whole, so it must be ours.
Function CheckFolder
  ${If} ${FileExists} "$INSTDIR\runtime"
  ${OrIf} ${FileExists} "$INSTDIR\LICENSE.txt"
  ${OrIf} ${FileExists} "$INSTDIR\Uninstall.exe"
    ${IfNot} ${FileExists} "${MARK}"
      !insertmacro Refuse "$INSTDIR holds another program. Choose an empty folder."
    ${EndIf}
  ${EndIf}
FunctionEnd

Section
  Call CheckFolder
  !insertmacro RequireClosed
  SetOutPath "$INSTDIR"
  ClearErrors
  FileOpen $0 "${MARK}" w
  ${If} ${Errors}
    !insertmacro Refuse "$INSTDIR cannot be written. Choose a folder of your own."
  ${EndIf}
  FileClose $0
  !insertmacro RemoveProgram
  File /r "${BUNDLE}/*"
  WriteUninstaller "$INSTDIR\Uninstall.exe"
  CreateShortcut /NoWorkingDir "$SMPROGRAMS\${NAME}.lnk" "${WINDOW}"

  ; Offered under "Open with". Whichever program opens .gguf files now goes on doing so.
  WriteRegStr HKCU "${CLASSES}\${FILE_TYPE}" "" "GGUF model"
  WriteRegStr HKCU "${CLASSES}\${FILE_TYPE}\DefaultIcon" "" "${WINDOW},0"
  WriteRegStr HKCU "${CLASSES}\${FILE_TYPE}\shell\open\command" "" '"${WINDOW}" "%1"'
  WriteRegStr HKCU "${CLASSES}\.gguf\OpenWithProgids" "${FILE_TYPE}" ""
  !insertmacro AnnounceFileTypes

  WriteRegStr HKCU "${ENTRY}" DisplayName "${NAME}"
  WriteRegStr HKCU "${ENTRY}" DisplayVersion "${VERSION}"
  WriteRegStr HKCU "${ENTRY}" DisplayIcon "${WINDOW}"
  WriteRegStr HKCU "${ENTRY}" Publisher "The GGUF Tuner authors"
  WriteRegStr HKCU "${ENTRY}" InstallLocation "$INSTDIR"
  WriteRegStr HKCU "${ENTRY}" UninstallString '"$INSTDIR\Uninstall.exe"'
  WriteRegStr HKCU "${ENTRY}" QuietUninstallString '"$INSTDIR\Uninstall.exe" /S'
  WriteRegDWORD HKCU "${ENTRY}" EstimatedSize ${SIZE_KB}
  WriteRegDWORD HKCU "${ENTRY}" NoModify 1
  WriteRegDWORD HKCU "${ENTRY}" NoRepair 1
  !insertmacro EditPath add
SectionEnd

Section Uninstall
  ${IfNot} ${FileExists} "${MARK}"
    !insertmacro Refuse "${NAME} is not in $INSTDIR. Remove it in Settings, under Apps."
  ${EndIf}
  !insertmacro RequireClosed
  !insertmacro EditPath remove
  !insertmacro RemoveProgram
  Delete "$SMPROGRAMS\${NAME}.lnk"
  DeleteRegKey HKCU "${CLASSES}\${FILE_TYPE}"
  DeleteRegValue HKCU "${CLASSES}\.gguf\OpenWithProgids" "${FILE_TYPE}"
  DeleteRegKey /ifempty HKCU "${CLASSES}\.gguf\OpenWithProgids"
  DeleteRegKey /ifempty HKCU "${CLASSES}\.gguf"
  !insertmacro AnnounceFileTypes
  DeleteRegKey HKCU "${ENTRY}"
  Delete "$INSTDIR\LICENSE.txt"
  Delete "$INSTDIR\THIRD-PARTY-NOTICES.txt"
  Delete "$INSTDIR\Uninstall.exe"
  Delete "${MARK}"
  RMDir "$INSTDIR"
SectionEnd
