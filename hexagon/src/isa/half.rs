//! The 13-bit forms. Two of them make one word, a duplex. Each takes the fields of the row that it abbreviates.

rows! {
    after control;
    HALF_LOADW            Load1     "0jjjjssssdddd" "Rd = memw(Rs+#u4:2)";
    HALF_LOADUB           Load1     "1jjjjssssdddd" "Rd = memub(Rs+#u4)";
    HALF_LOADH            Load2     "00jjjssssdddd" "Rd = memh(Rs+#u3:1)";
    HALF_LOADUH           Load2     "01jjjssssdddd" "Rd = memuh(Rs+#u3:1)";
    HALF_LOADB            Load2     "10jjjssssdddd" "Rd = memb(Rs+#u3)";
    HALF_LOADW_SP         Load2     "1110jjjjjdddd" "Rd = memw(r29+#u5:2)";
    HALF_LOADD_SP         Load2     "11110jjjjjddd" "Rdd = memd(r29+#u5:3)";
    HALF_DEALLOCFRAME     Load2     "1111100000000" "r31:30 = deallocframe(r30):raw";
    HALF_DEALLOC_RETURN   Load2     "1111101000000" "r31:30 = dealloc_return(r30):raw";
    HALF_RETURN           Load2     "1111111000000" "jumpr r31";
    HALF_STOREW           Store1    "0jjjjsssstttt" "memw(Rs+#u4:2) = Rt";
    HALF_STOREB           Store1    "1jjjjsssstttt" "memb(Rs+#u4) = Rt";
    HALF_STOREH           Store2    "00jjjsssstttt" "memh(Rs+#u3:1) = Rt";
    HALF_STOREW_SP        Store2    "0100jjjjjtttt" "memw(r29+#u5:2) = Rt";
    HALF_STORED_SP        Store2    "0101jjjjjjttt" "memd(r29+#s6:3) = Rtt";
    HALF_STOREW_ZERO      Store2    "10000ssssjjjj" "memw(Rs+#u4:2) = #0";
    HALF_STOREW_ONE       Store2    "10001ssssjjjj" "memw(Rs+#u4:2) = #1";
    HALF_STOREB_ZERO      Store2    "10010ssssjjjj" "memb(Rs+#u4) = #0";
    HALF_STOREB_ONE       Store2    "10011ssssjjjj" "memb(Rs+#u4) = #1";
    HALF_ALLOCFRAME       Store2    "1110jjjjj0000" "allocframe(r29,#u5:3):raw";
    HALF_ADDI             Simple    "00jjjjjjjxxxx" "Rx = add(Rx,#s7)";
    HALF_SET              Simple    "010jjjjjjdddd" "Rd = #u6";
    HALF_ADD_SP           Simple    "011jjjjjjdddd" "Rd = add(r29,#u6:2)";
    HALF_MOVE             Simple    "10000ssssdddd" "Rd = Rs";
    HALF_INCREMENT        Simple    "10001ssssdddd" "Rd = add(Rs,#1)";
    HALF_LOW_BIT          Simple    "10010ssssdddd" "Rd = and(Rs,#1)";
    HALF_DECREMENT        Simple    "10011ssssdddd" "Rd = add(Rs,#-1)";
    HALF_SXTH             Simple    "10100ssssdddd" "Rd = sxth(Rs)";
    HALF_SXTB             Simple    "10101ssssdddd" "Rd = sxtb(Rs)";
    HALF_ZXTH             Simple    "10110ssssdddd" "Rd = zxth(Rs)";
    HALF_ZXTB             Simple    "10111ssssdddd" "Rd = and(Rs,#255)";
    HALF_ADD              Simple    "11000ssssxxxx" "Rx = add(Rx,Rs)";
    HALF_CMPEQI           Simple    "11001ssss00jj" "p0 = cmp.eq(Rs,#u2)";
    HALF_MINUS_ONE        Simple    "110100000dddd" "Rd = #-1";
    HALF_COMBINE_II       Simple    "111000kkjjddd" "Rdd = combine(#u2,#u2)";
    HALF_COMBINE_ZR       Simple    "11101ssss0ddd" "Rdd = combine(#0,Rs)";
    HALF_COMBINE_RZ       Simple    "11101ssss1ddd" "Rdd = combine(Rs,#0)";
}
