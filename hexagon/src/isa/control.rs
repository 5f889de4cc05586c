//! Jumps, calls, hardware loops and frames.

rows! {
    after memory;
    GOTO                  Jump      "0101100iiiiiiiii--iiiiiiiiiiiii0" "jump @22";
    GOTO_IF               Jump      "01011100iiniiiii--ihw0ggiiiiiii0" "if (Pg) jump:? @15";
    GOTO_REG              JumpReg   "01010010100sssss--00000000000000" "jumpr Rs";
    GOTO_REG_IF           JumpReg   "0101001101nsssss--0hw0gg00000000" "if (Pg) jumpr:? Rs";
    CALL_DIRECT           Call      "0101101iiiiiiiii--iiiiiiiiiiiii0" "call @22";
    CALL_REG              CallReg   "01010000101sssss--00000000000000" "callr Rs";
    JUMP_EQ               NewJump   "001000000nii0ttt--hsssssiiiiiii0" "if (?cmp.eq(Nt,Rs)) jump:? @9";
    JUMP_EQI              NewJump   "001001000nii0ttt--hjjjjjiiiiiii0" "if (?cmp.eq(Nt,#u5)) jump:? @9";
    JUMP_GT               NewJump   "001000001nii0ttt--hsssssiiiiiii0" "if (?cmp.gt(Nt,Rs)) jump:? @9";
    JUMP_GTI              NewJump   "001001001nii0ttt--hjjjjjiiiiiii0" "if (?cmp.gt(Nt,#u5)) jump:? @9";
    JUMP_GTU              NewJump   "001000010nii0ttt--hsssssiiiiiii0" "if (?cmp.gtu(Nt,Rs)) jump:? @9";
    JUMP_GTUI             NewJump   "001001010nii0ttt--hjjjjjiiiiiii0" "if (?cmp.gtu(Nt,#u5)) jump:? @9";
    JUMP_LT               NewJump   "001000011nii0ttt--hsssssiiiiiii0" "if (?cmp.gt(Rs,Nt)) jump:? @9";
    JUMP_LTU              NewJump   "001000100nii0ttt--hsssssiiiiiii0" "if (?cmp.gtu(Rs,Nt)) jump:? @9";
    JUMP_EQ_MINUS1        NewJump   "001001100nii0ttt--h00000iiiiiii0" "if (?cmp.eq(Nt,#-1)) jump:? @9";
    JUMP_GT_MINUS1        NewJump   "001001101nii0ttt--h00000iiiiiii0" "if (?cmp.gt(Nt,#-1)) jump:? @9";
    JUMP_ODD              NewJump   "001001011nii0ttt--h00000iiiiiii0" "if (?tstbit(Nt,#0)) jump:? @9";
    LOOP0                 Control   "01100000000sssss--0iiiii000ii000" "loop0(@7,Rs)";
    LOOP0_IMM             Control   "01101001000jjjjj--0iiiiijjjii0jj" "loop0(@7,#u10)";
    ADD_PC                Control   "0110101001001001--0iiiiii00ddddd" "Rd = add(pc,#U6)";
    READ_UGP              Control   "0110101000001010--000000000ddddd" "Rd = ugp";
    ALLOCFRAME            LoneStore "1010000010011101--000jjjjjjjjjjj" "allocframe(r29,#u11:3):raw";
    DEALLOCFRAME          Load      "1001000000011110--00000000011110" "r31:30 = deallocframe(r30):raw";
    DEALLOC_RETURN        Return    "1001011000011110--00000000011110" "r31:30 = dealloc_return(r30):raw";

    // A comparison or a move, and a jump, in one word.
    CMPEQ_P0_JUMP         Compound  "000101000niissss--h0ttttiiiiiii0" "p0 = cmp.eq(Rs,Rt); if (?p0.new) jump:? @9";
    CMPEQI_P0_JUMP        Compound  "000100000niissss--hjjjjjiiiiiii0" "p0 = cmp.eq(Rs,#u5); if (?p0.new) jump:? @9";
    CMPGT_P0_JUMP         Compound  "000101001niissss--h0ttttiiiiiii0" "p0 = cmp.gt(Rs,Rt); if (?p0.new) jump:? @9";
    CMPGTI_P0_JUMP        Compound  "000100001niissss--hjjjjjiiiiiii0" "p0 = cmp.gt(Rs,#u5); if (?p0.new) jump:? @9";
    CMPGTU_P0_JUMP        Compound  "000101010niissss--h0ttttiiiiiii0" "p0 = cmp.gtu(Rs,Rt); if (?p0.new) jump:? @9";
    CMPGTUI_P0_JUMP       Compound  "000100010niissss--hjjjjjiiiiiii0" "p0 = cmp.gtu(Rs,#u5); if (?p0.new) jump:? @9";
    EQ_MINUS1_P0_JUMP     Compound  "000100011niissss--h00000iiiiiii0" "p0 = cmp.eq(Rs,#-1); if (?p0.new) jump:? @9";
    GT_MINUS1_P0_JUMP     Compound  "000100011niissss--h00001iiiiiii0" "p0 = cmp.gt(Rs,#-1); if (?p0.new) jump:? @9";
    ODD_P0_JUMP           Compound  "000100011niissss--h00011iiiiiii0" "p0 = tstbit(Rs,#0); if (?p0.new) jump:? @9";
    CMPEQ_P1_JUMP         Compound  "000101000niissss--h1ttttiiiiiii0" "p1 = cmp.eq(Rs,Rt); if (?p1.new) jump:? @9";
    CMPEQI_P1_JUMP        Compound  "000100100niissss--hjjjjjiiiiiii0" "p1 = cmp.eq(Rs,#u5); if (?p1.new) jump:? @9";
    CMPGT_P1_JUMP         Compound  "000101001niissss--h1ttttiiiiiii0" "p1 = cmp.gt(Rs,Rt); if (?p1.new) jump:? @9";
    CMPGTI_P1_JUMP        Compound  "000100101niissss--hjjjjjiiiiiii0" "p1 = cmp.gt(Rs,#u5); if (?p1.new) jump:? @9";
    CMPGTU_P1_JUMP        Compound  "000101010niissss--h1ttttiiiiiii0" "p1 = cmp.gtu(Rs,Rt); if (?p1.new) jump:? @9";
    CMPGTUI_P1_JUMP       Compound  "000100110niissss--hjjjjjiiiiiii0" "p1 = cmp.gtu(Rs,#u5); if (?p1.new) jump:? @9";
    EQ_MINUS1_P1_JUMP     Compound  "000100111niissss--h00000iiiiiii0" "p1 = cmp.eq(Rs,#-1); if (?p1.new) jump:? @9";
    GT_MINUS1_P1_JUMP     Compound  "000100111niissss--h00001iiiiiii0" "p1 = cmp.gt(Rs,#-1); if (?p1.new) jump:? @9";
    ODD_P1_JUMP           Compound  "000100111niissss--h00011iiiiiii0" "p1 = tstbit(Rs,#0); if (?p1.new) jump:? @9";
    SET_JUMP              Compound  "0001011000iidddd--jjjjjjiiiiiii0" "Rd = #u6; jump @9";
    MOVE_JUMP             Compound  "0001011100iissss--00ddddiiiiiii0" "Rd = Rs; jump @9";
}
